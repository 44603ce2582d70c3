"""The contract that every detector keeps, and running one over a scene."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from groundshift.classes import UNKNOWN
from groundshift.imagery.pair import Pair, Patch
from groundshift.terminal import tracked
from groundshift.tiling import Probabilities, TileGrid, Window


class Detector(Protocol):
    classes: tuple[str, ...]
    tile: int

    def __call__(self, patch: Patch) -> Probabilities: ...


def map_scene(pair: Pair, detector: Detector) -> Iterator[tuple[Window, NDArray[np.uint8], NDArray[np.uint8]]]:
    """Pieces that cover the scene once: each window with its classes and its confidence in percent."""
    grid = TileGrid(pair.grid.height, pair.grid.width, detector.tile)
    tiles = (_map_tile(pair.read(window), detector) for window in grid.windows())
    for window, probabilities in tracked(grid.blend(tiles), "Mapping", len(grid)):
        highest = probabilities.max(0)
        classes = np.where(highest > 0, probabilities.argmax(0), UNKNOWN).astype(np.uint8)
        confidence = np.where(highest > 0, (100 * highest).round(), UNKNOWN).astype(np.uint8)
        yield window, classes, confidence


def _map_tile(patch: Patch, detector: Detector) -> Probabilities:
    """An unobserved pixel has probability 0 for every class, in every tile, so blending keeps it so."""
    if not patch.observed.any():
        return np.zeros((len(detector.classes), *patch.observed.shape), np.float32)
    return detector(patch) * patch.observed
