"""Writing every file of a result out of sight, to be moved into place together."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pyogrio.errors import DataLayerError, DataSourceError

from groundshift.errors import GroundshiftError
from groundshift.imagery.opening import GDAL_ERRORS
from groundshift.imagery.pair import Pair
from groundshift.results.buildings import count_buildings
from groundshift.results.checks.samples import with_checks
from groundshift.results.decisions import Decisions, scene_key
from groundshift.results.names import (
    AUTOMATIC,
    CHANGE,
    CONFIDENCE,
    POLYGONS,
    STAGE,
    SUGGESTIONS,
    SUMMARY,
)
from groundshift.results.polygons import write_polygons
from groundshift.results.products import Plan
from groundshift.results.rasters import finish_raster, keeping_a_copy, write_drafts
from groundshift.results.report.figures import draw_figures
from groundshift.results.report.page import write_report
from groundshift.results.styles import write_styles
from groundshift.results.suggestions import write_suggestions
from groundshift.results.summary import make_summary, write_summary
from groundshift.threads import in_order
from groundshift.tiling import Piece


def stage_result(
    work: Path, pair: Pair, classes: Sequence[str], pieces: Iterable[Piece], plan: Plan, provenance: dict[str, Any]
) -> None:
    stage, folder, grid = work / STAGE, work.parent, pair.grid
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
