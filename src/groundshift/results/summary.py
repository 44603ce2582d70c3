"""summary.json and summary.csv."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from groundshift.classes import UNKNOWN
from groundshift.csv_files import write_csv
from groundshift.files import write_json
from groundshift.imagery.grid import Grid
from groundshift.results.names import SUMMARY, TABLE
from groundshift.results.polygons import Totals

FORMAT_VERSION = 1


def make_summary(grid: Grid, classes: Sequence[str], totals: Totals, provenance: dict[str, Any]) -> dict[str, Any]:
    def extent(value: int) -> dict[str, Any]:
        area = None if totals.area_m2 is None else round(float(totals.area_m2[value]), 2)
        return {"pixels": int(totals.pixels[value]), "area_m2": area}

    rows = [
        {"value": value, "name": name, **extent(value), "regions": int(totals.regions[value])}
        for value, name in enumerate(classes)
    ]
    return {
        "format_version": FORMAT_VERSION,
        "classes": rows,
        "not_observed": extent(UNKNOWN),
        "grid": {
            "width": grid.width,
            "height": grid.height,
            "crs": grid.crs.to_string() if grid.crs else None,
            "transform": list(grid.transform)[:6] if grid.georeferenced else None,
            "pixel_size_m": grid.pixel_size_m,
        },
        **provenance,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    rows = summary["classes"]
    if buildings := summary.get("buildings"):
        rows = [row | {"buildings": buildings[row["name"]]} for row in rows]
    if "classes" in (check := summary["check"] or {}):
        columns = {f"{name}_{check['unit']}": name for name in ("estimate", "low", "high")}
        rows = [
            row | {column: round(found[name], 2) for column, name in columns.items()}
            for row, found in zip(rows, check["classes"], strict=True)
        ]
    write_csv(folder / TABLE, list(rows[0]), rows)
    write_json(folder / SUMMARY, summary)
