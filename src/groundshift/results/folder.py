"""Writing a result folder so that it is whole or absent, and never replaces another result unasked."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pyogrio.errors import DataLayerError, DataSourceError

from groundshift.errors import GroundshiftError
from groundshift.files import changed_keys
from groundshift.imagery.opening import GDAL_ERRORS
from groundshift.imagery.pair import Pair
from groundshift.imagery.vectors import ogr_path
from groundshift.models.card import CARD_NAME, WEIGHTS_NAME, read_card
from groundshift.results.buildings import count_buildings
from groundshift.results.checks.samples import with_checks
from groundshift.results.decisions import Decisions, scene_key
from groundshift.results.names import (
    AUTOMATIC,
    CHANGE,
    CONFIDENCE,
    FILES,
    MODEL,
    OPTIONAL_FILES,
    POLYGONS,
    REQUEST,
    SUGGESTIONS,
    SUMMARY,
    UNFINISHED,
)
from groundshift.results.polygons import write_polygons
from groundshift.results.products import Plan
from groundshift.results.rasters import finish_raster, keeping_a_copy, write_drafts
from groundshift.results.report.figures import draw_figures
from groundshift.results.report.page import write_report
from groundshift.results.result import Result
from groundshift.results.styles import write_styles
from groundshift.results.suggestions import write_suggestions
from groundshift.results.summary import make_summary, write_summary
from groundshift.threads import in_order
from groundshift.tiling import Piece

# What QGIS and SQLite leave beside a file would be applied to its successor.
_SIDE_FILES = (".aux.xml", ".ovr", "-wal", "-shm")


def _stage(folder: Path) -> Path:
    return folder / UNFINISHED / "result"


def check_output(folder: Path, inputs: Iterable[Path], learns: bool) -> None:
    """Even with --overwrite, a run replaces neither its own inputs nor a model that `train` made."""
    ogr_path(folder / POLYGONS)  # refused now, not after the mapping
    outputs = {(folder / name).resolve() for name in (*FILES, *OPTIONAL_FILES, *[MODEL] * learns)}
    for path in inputs:
        if path.resolve() in outputs:
            raise GroundshiftError(f"{path} is an input, and the result would replace it. Choose another folder.")
    if learns and (folder / MODEL / CARD_NAME).exists() and not read_card(folder / MODEL).learning:
        raise GroundshiftError(f"{folder / MODEL} holds a trained model, which would be lost. Choose another folder.")


def finished_result(folder: Path, request: dict[str, Any], learns: bool) -> Result | None:
    """The folder's result if it answers `request`, or None if there is none. Anything else is refused."""
    if (_stage(folder) / SUMMARY).exists():  # stopped while moving a whole result into place
        publish(folder)
    present = [name for name in (*FILES, *OPTIONAL_FILES, *[MODEL] * learns) if (folder / name).exists()]
    if not present:
        return None
    if set(FILES) <= set(present) and not changed_keys(request, Result(folder).summary):
        return Result(folder)
    raise GroundshiftError(
        f"{folder} already holds {CHANGE if CHANGE in present else present[0]}, from other inputs or settings. "
        "Choose another folder, or add --overwrite to replace that result."
    )


def stage_result(
    folder: Path, pair: Pair, classes: Sequence[str], pieces: Iterable[Piece], plan: Plan, provenance: dict[str, Any]
) -> None:
    """Write every file out of sight, for `publish`."""
    stage, grid = _stage(folder), pair.grid
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir(parents=True)
    manual = Decisions(folder, scene_key(provenance["inputs"]), grid)
    more: dict[str, Any] = {"manual": manual.describe() | {"automatic_classes": list(classes)}}
    classes = manual.classes(classes)
    # GDAL makes a cloud-optimised file only by copying a finished one.
    drafts = stage / "classes.draft", stage / "confidence.draft"
    try:
        if manual.entries:
            pieces = manual.apply(keeping_a_copy(pieces, stage / AUTOMATIC, grid), classes)
        write_drafts(*drafts, grid, classes, pieces)
        totals = write_polygons(stage / POLYGONS, *drafts, grid, classes, plan.min_area, manual)
        write_suggestions(stage / SUGGESTIONS, drafts[1], grid)
        buildings = None
        if plan.footprints:
            buildings = plan.footprints.assess(stage, drafts, grid, pair.views.shift, classes, manual)
            more["buildings"] = count_buildings(buildings.values, classes)
        if plan.zones:
            more["zones"] = plan.zones.assess(stage, drafts, grid, classes, buildings)
        jobs = (drafts[0], stage / CHANGE, totals.pixels), (drafts[1], stage / CONFIDENCE, None)
        more["map_sha256"], _ = in_order(lambda job: finish_raster(*job), jobs)
        write_styles(stage, classes)
        summary = with_checks(make_summary(grid, classes, totals, provenance | more), folder)
        write_report(stage, summary, draw_figures(stage, pair, plan.imagery))
        write_summary(stage, summary)
    except (*GDAL_ERRORS, DataLayerError, DataSourceError, OSError) as error:
        raise GroundshiftError(
            f"Writing to {folder} failed ({error}). Make room on the disk: the same command resumes."
        ) from error
    finally:
        if not (stage / SUMMARY).exists():
            shutil.rmtree(stage)


def publish(folder: Path) -> Result:
    """Each step can be repeated, since a kill may come between any two."""
    stage, work = _stage(folder), folder / UNFINISHED
    if (folder / SUMMARY).exists() or (stage / FILES[0]).exists():  # nothing has been moved yet
        for name in (*reversed(FILES), *OPTIONAL_FILES):
            for suffix in ("", *_SIDE_FILES) if name != REQUEST else ():
                (folder / f"{name}{suffix}").unlink(missing_ok=True)
    for name in (REQUEST, f"{MODEL}/{WEIGHTS_NAME}", f"{MODEL}/{CARD_NAME}"):
        if (work / name).exists():
            (folder / name).parent.mkdir(exist_ok=True)
            (work / name).replace(folder / name)
    for name in (*FILES[:-1], *OPTIONAL_FILES, SUMMARY):
        if (stage / name).exists():
            (stage / name).replace(folder / name)
    shutil.rmtree(work, ignore_errors=True)  # Windows keeps an input's copy until it is closed
    return Result(folder)
