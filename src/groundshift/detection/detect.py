"""The `detect` command."""

from collections.abc import Sequence
from datetime import date
from importlib.metadata import version
from math import isfinite
from os import PathLike
from pathlib import Path
from typing import Any

import rasterio

import groundshift
from groundshift.classes import UNKNOWN
from groundshift.detection.detector import Detector
from groundshift.detection.mapping import map_pieces, run_tiles
from groundshift.detection.scale import working_scale
from groundshift.detection.store import open_store
from groundshift.errors import GroundshiftError
from groundshift.files import claimed
from groundshift.imagery.corrections import correct
from groundshift.imagery.inputs import Bands, Options, open_inputs
from groundshift.imagery.opening import Address
from groundshift.results.folder import UNFINISHED, finished_result, publish, stage_result
from groundshift.results.result import Result
from groundshift.results.specks import default_min_area
from groundshift.terminal import say
from groundshift.tiling import TileGrid

_TILE_SIDES = range(64, 2049)


def detect(
    before: Address,
    after: Address,
    output: str | PathLike[str],
    *,
    model: str | PathLike[str],
    bands: Bands | None = None,
    before_bands: Bands | None = None,
    aoi: str | PathLike[str] | None = None,
    mask: Address | Sequence[Address] = (),
    keep_clouds: bool = False,
    align: bool = True,
    before_date: str | date | None = None,
    after_date: str | date | None = None,
    any_order: bool = False,
    min_area: float | None = None,
    tile: int | None = None,
    overwrite: bool = False,
) -> Result:
    """Map what changed between two images, and write the result to the folder `output`.

    Each image is a file, a URL or a folder. The same call resumes a run that was stopped.
    docs/inputs.md explains the options.
    """
    from groundshift.detection.trained import TrainedDetector  # PyTorch takes seconds to import

    options = Options(
        before_bands=bands if before_bands is None else before_bands,
        after_bands=bands,
        aoi=aoi,
        masks=[mask] if isinstance(mask, str | PathLike) else mask,
        before_date=before_date,
        after_date=after_date,
        any_order=any_order,
        align=align,
        screen_clouds=not keep_clouds,
    )
    if min_area is not None and not (isfinite(min_area) and min_area >= 0):
        raise GroundshiftError(f"--min-area is in square metres, 0 or more, not {min_area:g}.")
    if tile is not None and tile not in _TILE_SIDES:
        raise GroundshiftError(f"--tile is a side in pixels, from {_TILE_SIDES[0]} to {_TILE_SIDES[-1]}, not {tile}.")
    return detect_with(TrainedDetector(Path(model)), before, after, Path(output), options, min_area, tile, overwrite)


def detect_with(
    detector: Detector,
    before: Address,
    after: Address,
    folder: Path,
    options: Options,
    min_area: float | None = None,
    tile: int | None = None,
    overwrite: bool = False,
) -> Result:
    with open_inputs(before, after, options, scratch=folder / UNFINISHED / "copies") as inputs:
        scale = working_scale(inputs.grid, detector.pixel_size_m)
        min_area = default_min_area(inputs.grid) if min_area is None else min_area
        tile = tile or detector.tile
        settings = {
            "model": detector.describe(),
            "tile": tile,
            "align": options.align,
            "screen_clouds": options.screen_clouds,
        }
        request = {"inputs": inputs.describe(), "settings": settings | {"min_area": min_area}}
        with claimed(folder):
            if not overwrite and (result := finished_result(folder, request)):
                say(f"{folder} already holds this result.")
                for line in result.summary["warnings"]:
                    say(line)
                return result
            versions = _versions()
            tiles_depend_on = request | {"settings": settings, "versions": versions}
            with open_store(folder / UNFINISHED / "tiles.sqlite", tiles_depend_on, overwrite) as store:
                pair = correct(inputs, detector.look)
                corrections, warnings = pair.corrections + scale.corrections, detector.warnings + scale.warnings
                for line in (*corrections, *warnings):
                    say(line)
                tiles = TileGrid(*scale.grid.shape, tile)
                run_tiles(pair, scale.grid, tiles, detector, store)
                if not store.numbers():
                    warnings.append(
                        f"No ground was observed on both dates, so the whole map is {UNKNOWN}, not observed."
                    )
                    say(warnings[-1])
                pieces = map_pieces(pair, scale.grid, tiles, len(detector.classes), store)
                provenance = request | pair.describe() | {"corrections": corrections, "warnings": warnings}
                stage_result(folder, pair.grid, detector.classes, pieces, min_area, provenance | {"versions": versions})
            return publish(folder)


def _versions() -> dict[str, Any]:
    packages = {package: version(package) for package in ("torch", "timm", "rasterio")}
    return {"groundshift": groundshift.__version__, "gdal": rasterio.__gdal_version__, **packages}
