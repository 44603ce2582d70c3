"""The `detect` command."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from groundshift.imagery.inputs import Bands, Options, band_list
from groundshift.models.permission import allow_class
from groundshift.pipeline.request import Method, Request
from groundshift.pipeline.run import run_request
from groundshift.results.names import INPUTS
from groundshift.results.products import Products
from groundshift.results.result import Result
from groundshift.sources.arrays import is_object, save_image, save_layer
from groundshift.sources.opening import Address

File = str | PathLike[str]
Image = Address | Any  # or a NumPy array, or an xarray DataArray or Dataset
Layer = File | Any  # or a GeoDataFrame


def detect(
    before: Image,
    after: Image,
    output: File,
    *,
    labels: Layer | None = None,
    class_column: str | None = None,
    model: File | None = None,
    model_class: Any = None,
    find: str | None = None,
    spectral: bool = False,
    backbone: File | None = None,
    detail_backbone: File | None = None,
    bands: Bands | None = None,
    before_bands: Bands | None = None,
    radar: bool | None = None,
    aoi: Layer | None = None,
    mask: Image | Layer | Sequence[Image | Layer] = (),
    keep_clouds: bool = False,
    align: bool = True,
    before_date: str | date | None = None,
    after_date: str | date | None = None,
    any_order: bool = False,
    footprints: Layer | None = None,
    footprints_fit_after: bool = False,
    zones: Layer | None = None,
    zone_column: str | None = None,
    min_area: float | None = None,
    credit: str | None = None,
    imagery: bool = True,
    tile: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Map what changed between two images, and write the result to the folder `output`.

    Each image is a file, a URL, a folder, an archive, a STAC Item or an array.
    With `labels` it learns their classes, with `model` it applies that
    model, with both it adapts the model, and with neither it maps one class, "change",
    or the kind that `find` names: "flood", "burn" or "vegetation-loss".
    The same call resumes a run that was stopped. docs/inputs.md explains the options.
    """
    folder = Path(output) / INPUTS
    allow_class(model_class)

    def saved(given: Any, role: str, save: Callable[[Any, str, Path], Path] = save_layer) -> Any:
        return save(given, role, folder) if is_object(given) else given

    before, after = saved(before, "before", save_image), saved(after, "after", save_image)
    labels, aoi, footprints, zones = map(
        saved, (labels, aoi, footprints, zones), ("labels", "aoi", "footprints", "zones")
    )
    masks = list(mask) if isinstance(mask, Sequence | Iterator | set) and not isinstance(mask, str) else [mask]
    options = Options(
        before_bands=band_list(bands if before_bands is None else before_bands),
        after_bands=band_list(bands),
        aoi=_text(aoi),
        masks=[fspath(saved(each, "mask", save_layer if hasattr(each, "to_file") else save_image)) for each in masks],
        before_date=_text(before_date),
        after_date=_text(after_date),
        any_order=any_order,
        align=align,
        screen_clouds=not keep_clouds,
        radar=radar,
    )
    is_anychange = str(model).lower() == "anychange" and not Path(str(model)).exists()
    run, backbones = None if is_anychange else _text(model), (_text(backbone), _text(detail_backbone))
    method = Method(_text(labels), class_column, run, spectral, *backbones, tile, find, is_anychange)
    products = Products(min_area, _text(footprints), footprints_fit_after, _text(zones), zone_column, credit, imagery)
    request = Request(fspath(before), fspath(after), options, method, products)
    return run_request(request, Path(output), overwrite, scheduler)


def _text(given: Any) -> str | None:
    return None if given is None else given.isoformat() if isinstance(given, date) else fspath(given)
