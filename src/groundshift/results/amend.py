"""Rewriting a finished result after a person's decisions or answers, without mapping again."""

from collections.abc import Callable, Iterator

import rasterio

from groundshift.files import claimed
from groundshift.imagery.pair import Pair
from groundshift.results.checks.samples import map_key, with_checks
from groundshift.results.folder import publish
from groundshift.results.names import AMENDING, AUTOMATIC, CHANGE, CONFIDENCE
from groundshift.results.products import Plan
from groundshift.results.report.figures import Figures
from groundshift.results.report.page import write_report
from groundshift.results.result import Result
from groundshift.results.staging import stage_result
from groundshift.results.summary import write_summary
from groundshift.tiling import Piece


def apply_answers(result: Result, figures: Callable[[str, bool], Figures]) -> Result:
    """`figures` gives the pictures of that version of the map, with or without the imagery."""
    with claimed(result.folder):
        summary = with_checks(Result(result.folder).summary, result.folder)
        version = map_key(summary) + summary["created"]
        write_report(result.folder, summary, figures(version, summary["settings"]["imagery"]))
        write_summary(result.folder, summary)
    return Result(result.folder)


def apply_decisions(result: Result, pair: Pair, plan: Plan) -> Result:
    with claimed(result.folder):
        summary = Result(result.folder).summary
        rewritten = ("format_version", "classes", "not_observed", "grid", "created")
        provenance = {key: value for key, value in summary.items() if key not in rewritten}
        provenance["settings"] |= plan.describe()  # its files may have been edited since
        work = result.folder / AMENDING
        stage_result(work, pair, summary["manual"]["automatic_classes"], _automatic(result), plan, provenance)
        return publish(work)


def _automatic(result: Result) -> Iterator[Piece]:
    kept = (result.folder / AUTOMATIC).exists()
    paths = [result.folder / (AUTOMATIC if kept else name) for name in (CHANGE, CONFIDENCE)]
    with rasterio.open(paths[0]) as change, rasterio.open(paths[1]) as confidence:
        for window in result.grid.blocks(1024):
            place = rasterio.windows.Window.from_slices(*window)
            yield window, change.read(1, window=place), confidence.read(1 + kept, window=place)
