"""A bounded sample of the labels' pixels and of unlabelled ground, with their features."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from groundshift.classes import UNCHANGED
from groundshift.detection.detector import Scene
from groundshift.detection.few_labels import Reader
from groundshift.detection.learning.lessons import NONE, Lesson, Lessons
from groundshift.terminal import tracked

_EXTRA_TILES = 24  # beyond those that hold labels, for unlabelled ground
_UNLABELLED_PIXELS = 10_000
_MOST_PIXELS = 40_000  # from labels and their rings


class Kind(IntEnum):
    CHANGED = 0
    UNCHANGED = 1
    RING = 2
    UNLABELLED = 3


@dataclass(frozen=True)
class Pixels:
    rows: Tensor
    margins: Tensor
    kinds: NDArray[Any]
    owners: NDArray[Any]
    targets: Tensor
    weights: NDArray[Any]  # how often each is drawn, within its kind


def sample_pixels(reader: Reader, lessons: Lessons, scene: Scene) -> Pixels:
    rng = np.random.default_rng(0)
    numbers = dict.fromkeys(scene.tiles.number_at(*place) for place in lessons.places())
    windows = [*map(scene.tiles.window, numbers)]
    windows += [window for window in scene.sample_tiles(_EXTRA_TILES) if window not in windows]
    each = min(250, max(4, _MOST_PIXELS // (3 * len(lessons.values))))
    parts = []
    for window in tracked(windows, "Reading the labels", len(windows)):
        if lesson := lessons.read(window):
            chosen = list(_choose(lesson, lessons.values, each, _UNLABELLED_PIXELS // len(windows) + 1, rng))
            about = np.concatenate([np.c_[places, np.full((len(places), 2), what)] for places, what in chosen])
            maps, margin = reader(lesson.patch)
            rows = reader.network.rows(maps, torch.from_numpy(about[:, :2]).to(margin))
            margins = margin[about[:, 0], about[:, 1]]
            parts.append((rows.bfloat16().cpu(), margins.cpu(), torch.from_numpy(about[:, 2:])))
    if not parts:
        lessons.check()
    rows, margins, about_all = map(torch.cat, zip(*parts, strict=True))
    kinds, owners = about_all.numpy().T
    values = lessons.values[owners]
    # Each label counts by the root of its area, and a class by the root of its labels' sum.
    worth = np.sqrt(lessons.areas.clip(None, 3000))
    worth /= np.sqrt(np.bincount(lessons.values, worth))[lessons.values]
    _, group, sizes = np.unique(about_all.numpy(), axis=0, return_inverse=True, return_counts=True)
    weights = np.where(kinds == Kind.UNLABELLED, 1, worth[owners] / sizes[group])
    targets = torch.from_numpy(np.where(kinds == Kind.CHANGED, values, UNCHANGED))
    return Pixels(rows, margins, kinds, owners, targets, weights)


def _choose(
    lesson: Lesson, values: NDArray[np.intp], each: int, unlabelled: int, rng: np.random.Generator
) -> Iterator[tuple[NDArray[np.intp], tuple[int, int]]]:
    def some(mask: NDArray[np.bool_], count: int) -> NDArray[np.intp]:
        found = np.flatnonzero(mask)
        return np.transpose(np.unravel_index(rng.choice(found, min(count, len(found)), replace=False), mask.shape))

    yield some(lesson.unlabelled, unlabelled), (Kind.UNLABELLED, NONE)
    for owner in np.unique(lesson.inside[lesson.inside != NONE]).tolist():
        if values[owner] == UNCHANGED:
            yield some(lesson.inside == owner, each // 2), (Kind.UNCHANGED, owner)
        else:
            yield some(lesson.inside == owner, each), (Kind.CHANGED, owner)
            yield some(lesson.ring == owner, each), (Kind.RING, owner)
