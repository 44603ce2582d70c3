"""Listing image files, and pairing them by name."""

import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path

from groundshift.errors import GroundshiftError

PLAIN_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
GEO_SUFFIXES = (".tif", ".tiff", ".jp2")
IMAGE_SUFFIXES = PLAIN_SUFFIXES + GEO_SUFFIXES


def name_key(name: str) -> str:
    """macOS stores accents decomposed, and letter case is lost between systems."""
    return unicodedata.normalize("NFC", name).casefold()


def subfolders(folder: Path) -> dict[str, Path]:
    return {
        name_key(path.name): path
        for path in sorted(folder.iterdir())
        if path.is_dir() and not path.name.startswith((".", "__MACOSX"))
    }


def files_by_name(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.suffix.lower() not in suffixes or path.is_dir():
            continue
        if (first := found.setdefault(name_key(path.stem), path)) != path:
            raise GroundshiftError(f"{first} and {path.name} have the same name. Remove or rename one of them.")
    return found


def match_names(groups: Mapping[str, Mapping[str, Path]]) -> dict[str, list[Path]]:
    """For each name, its file from every group. A group's key says where its files are, for the message."""
    everything = {name: path for files in groups.values() for name, path in files.items()}
    for place, files in groups.items():
        if lonely := sorted(everything.keys() - files.keys()):
            others = f" (nor have {len(lonely) - 1} more files)" if len(lonely) > 1 else ""
            raise GroundshiftError(
                f"{everything[lonely[0]]} has no partner in {place}{others}. Add the missing file, or remove this one."
            )
    return {name: [files[name] for files in groups.values()] for name in sorted(everything)}
