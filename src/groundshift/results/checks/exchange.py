"""A sample as a table or a layer, to be filled in elsewhere and read back."""

import re
from pathlib import Path

import numpy as np
import shapely

from groundshift.classes import class_key
from groundshift.csv_files import write_columns
from groundshift.errors import GroundshiftError
from groundshift.files import replacing
from groundshift.imagery.grid import Grid
from groundshift.imagery.spreadsheets import read_rows
from groundshift.results.checks.samples import CANNOT_TELL, Sample, all_samples
from groundshift.results.layers import append_layer
from groundshift.terminal import say

_UNSURE = re.compile(r"\?|can\W?t tell|can ?not tell|unsure|unknown|not observed")


def export_sample(sample: Sample, grid: Grid, path: Path) -> None:
    """It leaves out the map's answer, which would sway the person who checks."""
    if path.suffix.lower() not in (".csv", ".gpkg"):
        raise GroundshiftError(f"{path} is neither a .csv nor a .gpkg file. Choose one of those.")
    if path.exists():
        raise GroundshiftError(f"{path} is already there, and may hold answers. Choose another name.")
    columns, rows = (np.array([point[axis] for point in sample.points]) + 0.5 for axis in ("column", "row"))
    table = {name: np.array([point[name] or "" for point in sample.points], object) for name in ("id", "answer")}
    table["choices"] = np.full(len(rows), " | ".join(sample.choices), object)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        if path.suffix.lower() == ".gpkg":
            append_layer(scratch, "sample", "Point", shapely.points(columns, rows), table, grid)
            return
        if degrees := grid.degrees(columns, rows):
            table |= {"longitude": degrees[0].round(7), "latitude": degrees[1].round(7)}
        else:
            table["x"], table["y"] = grid.place(columns, rows)
        write_columns(scratch, table)


def import_answers(folder: Path, path: Path) -> Sample:
    """All of the file's answers or, after a mistake, none. A blank leaves an earlier answer as it is."""
    if (table := read_rows(path, {"id": "id", "answer": "answer"})) is None:
        raise GroundshiftError(f"{path} has no columns 'id' and 'answer'. Give the exported sample, filled in.")
    rows = [(row["id"].casefold(), row["answer"]) for row in table if row["answer"]]
    if not rows:
        raise GroundshiftError(f"{path} holds no answers. Fill in its column 'answer', and save it.")
    sample = next((own for own in all_samples(folder) if any(p["id"] == rows[0][0] for p in own.points)), None)
    known = {point["id"]: point["answer"] for point in sample.points} if sample else {}
    answers: dict[str, str] = {}
    for key, answer in rows:
        if not sample or key not in known:
            raise GroundshiftError(
                f"{path} has the point '{key}', which is not in this sample. Use a file exported from {folder}, "
                "and leave its column 'id' as it was."
            )
        choice = _choice(answer, sample.choices)
        if choice is None:
            raise GroundshiftError(f"{path}: '{answer}' at {key} is not an answer. Use: {', '.join(sample.choices)}.")
        if answers.setdefault(key, choice) != choice:
            raise GroundshiftError(f"{path} gives the point {key} two different answers. Delete one of those rows.")
    assert sample
    sample.record(answers)
    replaced = sum(known[key] not in (None, answer) for key, answer in answers.items())
    say(f"Read {len(answers):,} answers{f', of which {replaced:,} replace earlier ones' if replaced else ''}.")
    return sample


def _choice(answer: str, choices: list[str]) -> str | None:
    named = {class_key(name): name for name in choices}
    key = class_key(answer.removeprefix("'"))  # as a name that looks like a formula was exported
    numbered = choices[int(key)] if key.isdecimal() and int(key) < len(choices) - 1 else None
    unsure = CANNOT_TELL if _UNSURE.fullmatch(key) else None
    return named.get(class_key(answer)) or named.get(key) or numbered or unsure
