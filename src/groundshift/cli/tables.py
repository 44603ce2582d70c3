"""Results as text."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from groundshift.metric_names import METRICS

if TYPE_CHECKING:
    from groundshift.metrics import Scores


def table(rows: Sequence[Sequence[str]]) -> str:
    """Names to the left and figures to the right. Never wrapped or cut, so that it can be piped."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]).rstrip() for name, *figures in rows
    )


def format_scores(scores: "Scores", as_json: bool) -> str:
    baseline = scores.all_unchanged()
    if as_json:
        return json.dumps(scores.as_dict() | {"all_unchanged": {name: getattr(baseline, name) for name in METRICS}})
    overall = [["", "Score", "All unchanged"]]
    overall += [
        [label, f"{getattr(scores, name):.6f}", f"{getattr(baseline, name):.6f}"] for name, label in METRICS.items()
    ]
    per_class = [["Class", "Precision", "Recall", "F1", "IoU", "True pixels"]]
    per_class += [
        [
            entry.name,
            *(f"{figure:.4f}" for figure in (entry.precision, entry.recall, entry.f1, entry.iou)),
            f"{entry.pixels:,}",
        ]
        for entry in scores.classes
    ]
    protocol = ", ".join(f"{key.replace('_', ' ')}: {value}" for key, value in scores.protocol.items())
    parts = [table(overall), table(per_class), f"Protocol: {protocol}"]
    if scores.collapsed:
        parts.append('The prediction has collapsed: it is "unchanged" nearly everywhere.')
    return "\n\n".join(parts)


def format_summary(summary: dict[str, Any]) -> str:
    rows = [["Class", "Pixels", "Area (m2)", "Regions"]]
    for entry in (*summary["classes"], summary["not_observed"] | {"name": "not observed"}):
        area = "-" if entry["area_m2"] is None else f"{entry['area_m2']:,.0f}"
        rows.append(
            [
                entry["name"],
                f"{entry['pixels']:,}",
                area,
                f"{entry['regions']:,}" if entry.get("value") else "",
            ]
        )
    if buildings := summary.get("buildings"):
        for row, count in zip(rows, ["Buildings", *(f"{count:,}" for count in buildings.values())], strict=True):
            row.append(count)
    return "\n\n".join([table(rows), *([_held_out(summary["held_out"])] if "held_out" in summary else [])])


def _held_out(accuracy: dict[str, Any]) -> str:
    rows = [["Held-out labels", "Right", "Pixel F1"]]
    for entry in accuracy["classes"]:
        known = [f"{entry['right']} of {entry['held_out']}", f"{entry['f1']:.2f}"] if entry["held_out"] else None
        rows.append([entry["name"], *(known or ["unknown"] * 2)])
    return f"{table(rows)}\n{accuracy['caveat']}"
