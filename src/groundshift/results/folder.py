"""Writing a result folder so that it is whole or absent, and never replaces another result unasked."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pyogrio.errors import DataLayerError, DataSourceError

from groundshift.errors import GroundshiftError
from groundshift.files import changed_keys
from groundshift.imagery.grid import Grid
from groundshift.imagery.opening import GDAL_ERRORS
from groundshift.results.polygons import write_polygons
from groundshift.results.rasters import Piece, finish_raster, write_drafts
from groundshift.results.result import CHANGE, CONFIDENCE, POLYGONS, SUMMARY, TABLE, Result
from groundshift.results.styles import STYLES, write_styles
from groundshift.results.summary import write_summary

UNFINISHED = ".unfinished"  # the work of a run, until its result is in place
FILES = (CHANGE, CONFIDENCE, POLYGONS, TABLE, SUMMARY)  # the summary comes last: it marks a whole result
# What QGIS and SQLite leave beside those files would be applied to their successors.
_SIDE_FILES = (f"{CONFIDENCE}.aux.xml", f"{CHANGE}.ovr", f"{CONFIDENCE}.ovr", f"{POLYGONS}-wal", f"{POLYGONS}-shm")


def _stage(folder: Path) -> Path:
    return folder / UNFINISHED / "result"


def finished_result(folder: Path, request: dict[str, Any]) -> Result | None:
    """The folder's result if it answers `request`, or None if there is none. Anything else is refused."""
    if (_stage(folder) / SUMMARY).exists():  # stopped while moving a whole result into place
        publish(folder)
    present = [name for name in (*FILES, *STYLES) if (folder / name).exists()]
    if not present:
        return None
    if set(FILES) <= set(present) and not changed_keys(request, Result(folder).summary):
        return Result(folder)
    raise GroundshiftError(
        f"{folder} already holds {present[0]}, from other inputs or settings. "
        "Choose another folder, or add --overwrite to replace that result."
    )


def stage_result(
    folder: Path,
    grid: Grid,
    classes: Sequence[str],
    pieces: Iterable[Piece],
    min_area: float,
    provenance: dict[str, Any],
) -> None:
    """Write every file out of sight, for `publish`."""
    stage = _stage(folder)
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir(parents=True)
    # GDAL makes a cloud-optimised file only by copying a finished one.
    drafts = stage / "classes.draft", stage / "confidence.draft"
    try:
        write_drafts(*drafts, grid, classes, pieces)
        totals = write_polygons(stage / POLYGONS, *drafts, grid, classes, min_area)
        for draft, name in zip(drafts, (CHANGE, CONFIDENCE), strict=True):
            finish_raster(draft, stage / name, totals.pixels if name == CHANGE else None)
        write_styles(stage, classes)
        write_summary(stage / SUMMARY, stage / TABLE, grid, classes, totals, provenance)
    except (*GDAL_ERRORS, DataLayerError, DataSourceError, OSError) as error:
        raise GroundshiftError(
            f"Writing to {folder} failed ({error}). Make room on the disk: the same command resumes."
        ) from error
    finally:
        if not (stage / SUMMARY).exists():
            shutil.rmtree(stage)


def publish(folder: Path) -> Result:
    staged = [name for name in (*STYLES, *FILES) if (_stage(folder) / name).exists()]
    for name in (*reversed(staged), *_SIDE_FILES):
        (folder / name).unlink(missing_ok=True)
    for name in staged:
        (_stage(folder) / name).replace(folder / name)
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)  # Windows keeps an input's copy until it is closed
    return Result(folder)
