"""What each value or colour in a mask stands for: the published sets' legends, and a user's classes.json."""

import re
from dataclasses import dataclass
from pathlib import Path

from groundshift.classes import (
    MAX_CLASSES,
    NOT_OBSERVED_NAME,
    UNCHANGED,
    UNCHANGED_NAME,
    UNKNOWN,
    class_key,
    clean_name,
)
from groundshift.datasets.listing import files_by_name
from groundshift.datasets.masks import WHITE, colour_code
from groundshift.errors import GroundshiftError
from groundshift.files import read_json

_UNCHANGED_NAMES = (UNCHANGED_NAME, "background")
_UNKNOWN_NAMES = (NOT_OBSERVED_NAME, "unknown", "ignore")


@dataclass(frozen=True)
class Legend:
    classes: tuple[str, ...]
    values: dict[int, int]  # a stored code's class, or UNKNOWN
    names_white: bool = False  # 255 is what the user said it is


XBD = Legend(
    ("unchanged", "minor damage", "major damage", "destroyed"),
    {0: UNCHANGED, 1: UNCHANGED, 2: 1, 3: 2, 4: 3, 255: UNKNOWN},
)

_SECOND_COLOURS = {
    "unchanged": (255, 255, 255),
    "water": (0, 0, 255),
    "ground": (128, 128, 128),
    "low vegetation": (0, 128, 0),
    "tree": (0, 255, 0),
    "building": (128, 0, 0),
    "playground": (255, 0, 0),
}
SECOND_COLOURS = Legend(
    tuple(_SECOND_COLOURS),
    {int(colour_code(*rgb)): value for value, rgb in enumerate(_SECOND_COLOURS.values())},
)
SECOND_INDICES = Legend(SECOND_COLOURS.classes, {value: value for value in (*range(len(_SECOND_COLOURS)), UNKNOWN)})


def find_legend(folder: Path) -> Legend | None:
    path = files_by_name(folder, [".json"]).get("classes")
    return read_legend(path) if path else None


def read_legend(path: Path) -> Legend:
    """A list of names in the order of their values, or an object from value or #rrggbb to name."""
    content = read_json(path)
    entries = dict(enumerate(content)) if isinstance(content, list) else content
    if not isinstance(entries, dict) or not all(isinstance(name, str) and name.strip() for name in entries.values()):
        raise GroundshiftError(
            f'{path} does not name classes. Write it as {{"0": "unchanged", "1": "destroyed", "2": "new camp"}}.'
        )
    codes = {_parse_code(path, str(key)): clean_name(name) for key, name in entries.items()}
    if not any(re.fullmatch("#.*", str(key).strip()) for key in entries):
        codes = dict(sorted(codes.items()))
    spoken = {code: class_key(name) for code, name in codes.items()}
    unchanged = [code for code, name in spoken.items() if name in _UNCHANGED_NAMES]
    if not unchanged and 0 not in codes and isinstance(content, dict):
        unchanged = [0]
    if not unchanged:
        raise GroundshiftError(
            f'{path} has no class called "unchanged". Give that name to the value of unchanged ground.'
        )

    classes = {"unchanged": "unchanged"}
    values = {WHITE: UNKNOWN} | dict.fromkeys(unchanged, UNCHANGED)
    for code, name in codes.items():
        if spoken[code] in _UNKNOWN_NAMES:
            values[code] = UNKNOWN
        elif code not in unchanged:
            classes.setdefault(spoken[code], name)
            values[code] = list(classes).index(spoken[code])
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise GroundshiftError(f"{path} names {len(classes)} classes. Name 2 to {MAX_CLASSES}, with unchanged.")
    if WHITE not in codes and any(key.strip().startswith("#") for key in map(str, entries)):
        del values[WHITE]  # among colours, white is one more colour
    return Legend(tuple(classes.values()), values, WHITE in codes)


def _parse_code(path: Path, key: str) -> int:
    if re.fullmatch(r"\s*[0-9]{1,5}\s*", key):
        return int(key)
    if colour := re.fullmatch(r"\s*#([0-9a-fA-F]{6})\s*", key):
        return int(colour_code(*bytes.fromhex(colour[1])))
    raise GroundshiftError(
        f'{path}: \'{key}\' is not a mask value. Use a number such as "1", or a colour such as "#ff0000".'
    )
