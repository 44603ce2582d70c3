"""Writing a result folder so that it is whole or absent, and never replaces another result unasked."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pyogrio.errors import DataLayerError, DataSourceError
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from groundshift.errors import GroundshiftError
from groundshift.imagery.grid import Grid
from groundshift.results.polygons import write_polygons
from groundshift.results.rasters import Piece, write_rasters
from groundshift.results.result import CHANGE, CONFIDENCE, POLYGONS, SUMMARY, TABLE, Result
from groundshift.results.summary import write_summary

FILES = (CHANGE, CONFIDENCE, POLYGONS, TABLE, SUMMARY)  # the summary comes last: it marks a whole result
# What QGIS and SQLite leave beside those files would be applied to their successors.
_SIDE_FILES = (*(f"{name}.aux.xml" for name in (CHANGE, CONFIDENCE)), f"{POLYGONS}-wal", f"{POLYGONS}-shm")
_STAGE = ".unfinished"


def finished_result(folder: Path, request: dict[str, Any]) -> Result | None:
    """The folder's result if it answers `request`, or None if there is none. Anything else is refused."""
    if (folder / _STAGE / SUMMARY).exists():  # stopped while moving a whole result into place
        _publish(folder)
    present = [name for name in FILES if (folder / name).exists()]
    if not present:
        return None
    if len(present) == len(FILES) and request.items() <= Result(folder).summary.items():
        return Result(folder)
    raise GroundshiftError(
        f"{folder} already holds {present[0]}, from other inputs or settings. "
        "Choose another folder, or add --overwrite to replace that result."
    )


def write_result(
    folder: Path, grid: Grid, classes: Sequence[str], pieces: Iterable[Piece], provenance: dict[str, Any]
) -> Result:
    stage = folder / _STAGE
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir()
    try:
        write_rasters(stage / CHANGE, stage / CONFIDENCE, grid, classes, pieces)
        totals = write_polygons(stage / POLYGONS, stage / CHANGE, stage / CONFIDENCE, grid, classes)
        write_summary(stage / SUMMARY, stage / TABLE, grid, classes, totals, provenance)
    except (RasterioError, CPLE_BaseError, DataLayerError, DataSourceError) as error:
        raise GroundshiftError(f"Writing to {folder} failed ({error}). Check that the disk has room.") from error
    finally:
        if not (stage / SUMMARY).exists():
            shutil.rmtree(stage)
    _publish(folder)
    return Result(folder)


def _publish(folder: Path) -> None:
    stage = folder / _STAGE
    staged = [name for name in FILES if (stage / name).exists()]
    for name in (*reversed(staged), *_SIDE_FILES):
        (folder / name).unlink(missing_ok=True)
    for name in staged:
        (stage / name).replace(folder / name)
    shutil.rmtree(stage)
