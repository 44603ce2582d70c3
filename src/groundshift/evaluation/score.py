"""The `score` command."""

from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path

import numpy as np

from groundshift.classes import BINARY_CLASSES, UNKNOWN
from groundshift.datasets import legends
from groundshift.datasets.encoding import Encoding, decide_encoding
from groundshift.datasets.images import is_plain
from groundshift.datasets.layouts import MASK_FOLDERS
from groundshift.datasets.listing import files_by_name, match_names, name_key
from groundshift.datasets.masks import is_colour, read_mask
from groundshift.errors import GroundshiftError
from groundshift.metrics import Scores, compute_scores, confusion_matrix
from groundshift.terminal import say, tracked


def score(prediction: str | PathLike[str], truth: str | PathLike[str]) -> Scores:
    """Score a mask against another, or a folder of masks against those of the same names."""
    prediction, truth = Path(prediction), Path(truth)
    pairs = _pair_files(prediction, truth)
    true_encoding = _encoding([pair[1] for pair in pairs])
    encoding = _encoding([pair[0] for pair in pairs], like=true_encoding)
    names = _class_names(encoding, true_encoding)

    confusion = np.zeros((len(names), len(names)), np.int64)
    unmapped = 0
    for mapped_path, true_path in tracked(pairs, "Scoring", len(pairs)):
        mapped, true = encoding.decode(read_mask(mapped_path)), true_encoding.decode(read_mask(true_path))
        _check_alignment(mapped_path, true_path, mapped.shape, true.shape)
        unmapped += int(np.count_nonzero((mapped == UNKNOWN) & (true != UNKNOWN)))
        if len(names) == 2:
            for mask in (mapped, true):
                mask[(mask > 1) & (mask != UNKNOWN)] = 1
        confusion += confusion_matrix(mapped, true, len(names))
    if not confusion.any():
        raise GroundshiftError(f"No pixel is known in both {prediction} and {truth}. Check their nodata values.")
    if unmapped:
        say(f"{unmapped:,} pixels of known truth are unknown in the prediction, and are not scored.")
    return compute_scores(confusion, names, {"pairs": len(pairs), "unmapped_pixels": unmapped})


def _pair_files(prediction: Path, truth: Path) -> list[list[Path]]:
    for path in (prediction, truth):
        if not path.exists():
            raise GroundshiftError(f"{path} does not exist. Give a mask, or a folder of masks.")
    if prediction.is_dir() != truth.is_dir():
        raise GroundshiftError(f"Only one of {prediction} and {truth} is a folder. Give two masks, or two folders.")
    if not truth.is_dir():
        return [[prediction, truth]]
    groups = {
        f"the predictions, {prediction}": files_by_name(prediction),
        f"the truth, {truth}": files_by_name(truth),
    }
    if not (pairs := list(match_names(groups).values())):
        raise GroundshiftError(f"{prediction} and {truth} hold no masks. Give the folders that the files are in.")
    return pairs


def _encoding(paths: Sequence[Path], like: Encoding | None = None) -> Encoding:
    surveys = [read_mask(path).survey(path) for path in paths]
    # A data set keeps its classes.json above SPLIT/label.
    folder = paths[0].absolute().parent
    folders = [folder, *folder.parents[: 2 if name_key(folder.name) in MASK_FOLDERS else 0]]
    named = next(filter(None, map(legends.find_legend, folders)), None)
    if named and like is None:
        return decide_encoding(surveys, [named])
    if all(path.stem.lower().endswith("_post_disaster_target") for path in paths):
        return decide_encoding(surveys, [legends.XBD])
    if like and (named or any(map(is_colour, like.legend.values))):
        with suppress(GroundshiftError):  # a prediction may use a legend's colours, or plain values
            return decide_encoding(surveys, [named or like.legend])
    return decide_encoding(surveys, gaps=True)


def _class_names(mapped: Encoding, true: Encoding) -> Sequence[str]:
    """Black-and-white masks say only whether ground changed; otherwise classes are compared by value."""
    if any(len(side.legend.classes) == 2 and 1 not in side.legend.values for side in (mapped, true)):
        return true.legend.classes if len(true.legend.classes) == 2 else BINARY_CLASSES
    is_unnamed = true.legend.classes == BINARY_CLASSES
    known = () if is_unnamed else true.legend.classes
    return (*known, *mapped.legend.classes[len(known) :])


def _check_alignment(mapped: Path, true: Path, mapped_shape: Sequence[int], true_shape: Sequence[int]) -> None:
    difference = None
    if mapped_shape != true_shape:
        difference = f"one is {mapped_shape[1]}x{mapped_shape[0]} px and the other {true_shape[1]}x{true_shape[0]}"
    elif not any(is_plain(path) or path.suffix.lower() == ".json" for path in (mapped, true)):
        from groundshift.imagery.grid import Grid
        from groundshift.imagery.opening import open_raster

        with open_raster(mapped) as first, open_raster(true) as second:
            if first.crs and second.crs:
                difference = Grid.of(first).difference(Grid.of(second))
    if difference:
        raise GroundshiftError(f"{mapped} and {true} do not line up: {difference}. Put them on one grid.")
