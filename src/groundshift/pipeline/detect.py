"""The `detect` command."""

from collections.abc import Sequence
from datetime import date
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from groundshift.imagery.inputs import Bands, Options, band_list
from groundshift.imagery.opening import Address
from groundshift.pipeline.request import Method, Request
from groundshift.pipeline.run import run_request
from groundshift.results.products import Products
from groundshift.results.result import Result

File = str | PathLike[str]


def detect(
    before: Address,
    after: Address,
    output: File,
    *,
    labels: File | None = None,
    class_column: str | None = None,
    model: File | None = None,
    spectral: bool = False,
    backbone: File | None = None,
    detail_backbone: File | None = None,
    bands: Bands | None = None,
    before_bands: Bands | None = None,
    aoi: File | None = None,
    mask: Address | Sequence[Address] = (),
    keep_clouds: bool = False,
    align: bool = True,
    before_date: str | date | None = None,
    after_date: str | date | None = None,
    any_order: bool = False,
    footprints: File | None = None,
    footprints_fit_after: bool = False,
    zones: File | None = None,
    zone_column: str | None = None,
    min_area: float | None = None,
    credit: str | None = None,
    imagery: bool = True,
    tile: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Map what changed between two images, and write the result to the folder `output`.

    Each image is a file, a URL or a folder. With `labels` it learns their classes, with `model` it applies that
    model, with both it adapts the model, and with neither it maps one class, "change".
    The same call resumes a run that was stopped. docs/inputs.md explains the options.
    """
    options = Options(
        before_bands=band_list(bands if before_bands is None else before_bands),
        after_bands=band_list(bands),
        aoi=_text(aoi),
        masks=[fspath(each) for each in ([mask] if isinstance(mask, str | PathLike) else mask)],
        before_date=_text(before_date),
        after_date=_text(after_date),
        any_order=any_order,
        align=align,
        screen_clouds=not keep_clouds,
    )
    method = Method(_text(labels), class_column, _text(model), spectral, _text(backbone), _text(detail_backbone), tile)
    products = Products(min_area, _text(footprints), footprints_fit_after, _text(zones), zone_column, credit, imagery)
    request = Request(fspath(before), fspath(after), options, method, products)
    return run_request(request, Path(output), overwrite, scheduler)


def _text(given: Any) -> str | None:
    return None if given is None else given.isoformat() if isinstance(given, date) else fspath(given)
