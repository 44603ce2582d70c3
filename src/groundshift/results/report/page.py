"""report.html: one file that opens offline, and names no folder."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from groundshift.classes import class_hex
from groundshift.files import replacing
from groundshift.results.names import REPORT
from groundshift.results.report import wording
from groundshift.results.report.figures import Figures

_MOST_ZONES = 150


@cache
def templates() -> Environment:
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    for word in (wording.amount, wording.extent, wording.interval, wording.percent, wording.taken, wording.sentence):
        environment.filters[word.__name__] = word
    environment.filters["colour"] = class_hex
    return environment


def write_report(folder: Path, summary: dict[str, Any], figures: Figures) -> None:
    images = [summary["inputs"][role] for role in ("before", "after")]
    credits = [summary["settings"]["credit"]] if summary["settings"]["credit"] else [each["credit"] for each in images]
    zones = [zone for zone in summary.get("zones", []) if zone["share_on_map"]]
    page = templates().get_template("report.html")
    text = page.render(
        summary=summary,
        credit="; ".join(dict.fromkeys(filter(None, credits))),
        overview=figures.overview,
        largest=figures.largest,
        unsure=figures.unsure,
        zones=sorted(zones, key=lambda zone: -sum(own["pixels"] for own in zone["classes"][1:-1]))[:_MOST_ZONES],
    )
    with replacing(folder / REPORT) as scratch:
        scratch.write_text(text, encoding="utf-8")
