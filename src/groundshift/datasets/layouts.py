"""Recognising a data set from its folders. docs/datasets.md draws each layout."""

import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from groundshift.datasets.listing import IMAGE_SUFFIXES, files_by_name, match_names, name_key, subfolders
from groundshift.errors import GroundshiftError
from groundshift.files import read_text

_DATE_FOLDERS = (
    ("a", "b"),
    ("time1", "time2"),
    ("im1", "im2"),
    ("before", "after"),
    ("pre", "post"),
    ("t1", "t2"),
)
MASK_FOLDERS = ("label", "labels", "out", "mask", "masks", "gt")
_SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLITS = ("train", "val", "test")
_SPLIT_PREFIX = re.compile(rf"({'|'.join([*_SPLIT_SPELLINGS, *_SPLITS])})(?![a-z])")


@dataclass(frozen=True)
class Sample:
    name: str
    before: Path
    after: Path
    masks: tuple[Path, ...]  # SECOND has one for each date


@dataclass(frozen=True)
class Layout:
    kind: str  # "pairs", "second" or "xbd"
    splits: dict[str, list[Sample]]


def split_name(spelling: str) -> str:
    return _SPLIT_SPELLINGS.get(name_key(spelling), name_key(spelling))


def find_layout(root: Path) -> Layout:
    if not root.is_dir():
        raise GroundshiftError(f"{root} is not a folder. Give the folder that holds the data set.")
    if flat := _read_folder(root):
        return Layout(flat[0], _split_flat(root, flat[1]))
    found: dict[str, tuple[str, list[Sample]]] = {}
    for name, folder in subfolders(root).items():
        if split_name(name) in found:
            raise GroundshiftError(f"{root} has two folders for the split '{split_name(name)}'. Keep one of them.")
        if content := _read_folder(folder):
            found[split_name(name)] = content
        elif split_name(name) in _SPLITS:
            raise _unrecognised(folder)
    if len({kind for kind, _ in found.values()}) != 1 or not found.keys() & set(_SPLITS):
        raise _unrecognised(root)
    return Layout(next(iter(found.values()))[0], {split: samples for split, (_, samples) in found.items()})


def _unrecognised(folder: Path) -> GroundshiftError:
    return GroundshiftError(
        f"{folder} is not laid out as a data set (its folders: {', '.join(subfolders(folder)) or 'none'}). It needs "
        "the folders before, after and label, with files of the same names, directly or under train, val and test."
    )


def _read_folder(folder: Path) -> tuple[str, list[Sample]] | None:
    inside = subfolders(folder)
    dates = next((names for names in _DATE_FOLDERS if inside.keys() >= set(names)), None)
    masks = [name for name in MASK_FOLDERS if name in inside][:1]
    if dates and inside.keys() >= {"label1", "label2"}:
        kind, masks = "second", ["label1", "label2"]
    elif dates and masks:
        kind = "pairs"
    elif "images" in inside and inside.keys() & {"targets", "labels"}:
        return "xbd", _samples(folder, _xbd_groups(inside))
    else:
        return None
    return kind, _samples(folder, {str(inside[name]): files_by_name(inside[name]) for name in (*dates, *masks)})


def _samples(folder: Path, groups: dict[str, dict[str, Path]]) -> list[Sample]:
    matched = match_names(groups)
    if not matched:
        raise GroundshiftError(f"{folder} holds no pairs of images. Add files ending in {', '.join(IMAGE_SUFFIXES)}.")
    return [Sample(name, before, after, tuple(masks)) for name, (before, after, *masks) in matched.items()]


def _xbd_groups(inside: dict[str, Path]) -> dict[str, dict[str, Path]]:
    def ending(files: dict[str, Path], suffix: str) -> dict[str, Path]:
        return {name.removesuffix(suffix): path for name, path in files.items() if name.endswith(suffix)}

    images = files_by_name(inside["images"])
    polygons = files_by_name(inside["labels"], [".json"]) if "labels" in inside else {}
    targets = files_by_name(inside["targets"]) if "targets" in inside else {}
    return {
        f"{inside['images']} (pre_disaster)": ending(images, "_pre_disaster"),
        f"{inside['images']} (post_disaster)": ending(images, "_post_disaster"),
        str(inside.get("targets") or inside["labels"]): ending(polygons, "_post_disaster")
        | ending(targets, "_post_disaster_target"),
    }


def _split_flat(root: Path, samples: list[Sample]) -> dict[str, list[Sample]]:
    if lists := subfolders(root).get("list"):
        return _split_by_lists(lists, samples)
    splits: dict[str, list[Sample]] = {}
    for sample in samples:
        prefix = _SPLIT_PREFIX.match(sample.name)
        splits.setdefault(split_name(prefix[1]) if prefix else "", []).append(sample)
    if "" not in splits:
        return splits
    if splits.keys() & {"val", "test"}:
        raise GroundshiftError(
            f"{splits[''][0].before} does not start with train, val or test as other files there do. "
            "Rename it, or give the splits as list/train.txt, list/val.txt and list/test.txt."
        )
    return {"train": samples}


def _split_by_lists(folder: Path, samples: list[Sample]) -> dict[str, list[Sample]]:
    by_name = {sample.name: sample for sample in samples}
    listed_in: dict[str, Path] = {}
    splits: dict[str, list[Sample]] = {}
    for split, path in files_by_name(folder, [".txt"]).items():
        if split_name(split) not in _SPLITS:
            continue
        for number, line in enumerate(read_text(path).splitlines(), 1):
            entry = PureWindowsPath(name_key(line.strip().strip('"')))  # takes both kinds of slash
            name = entry.name if entry.name in by_name else entry.stem
            if not name or listed_in.get(name) == path:
                continue
            if name not in by_name:
                raise GroundshiftError(
                    f"{path}, line {number}: there is no pair called '{line.strip()}'. List one file name on each line."
                )
            if listed_in.setdefault(name, path) != path:
                raise GroundshiftError(f"'{name}' is in both {listed_in[name]} and {path.name}. Keep it in one split.")
            splits.setdefault(split_name(split), []).append(by_name[name])
    if not splits:
        raise GroundshiftError(f"{folder} lists no pairs. Write their names in train.txt, val.txt and test.txt.")
    return splits
