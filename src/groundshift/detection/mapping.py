"""Running a detector over a scene, and turning its tiles into the map."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from groundshift.classes import UNKNOWN
from groundshift.detection.detector import Detector
from groundshift.detection.store import TileStore
from groundshift.imagery.grid import Grid
from groundshift.imagery.pair import Pair
from groundshift.results.rasters import Piece
from groundshift.terminal import say, tracked
from groundshift.tiling import Probabilities, TileGrid, Window


def run_tiles(pair: Pair, working: Grid, tiles: TileGrid, detector: Detector, store: TileStore) -> None:
    if done := store.numbers():
        say(f"Resuming: {len(done):,} of {len(tiles):,} tiles are done.")
    left = ((number, window) for number, window in enumerate(tiles.windows()) if number not in done)
    try:
        for number, window in tracked(left, "Mapping", len(tiles) - len(done)):
            if patch := pair.read(working.crop(window)):
                # An unobserved pixel has probability 0 for every class, in every tile, so blending keeps it so.
                store.put(number, detector(patch) * patch.observed)
    finally:
        store.commit()


def map_pieces(pair: Pair, working: Grid, tiles: TileGrid, classes: int, store: TileStore) -> Iterator[Piece]:
    """They cover the result's grid once."""
    grid = pair.grid
    blocks = grid.blocks(512 if working.width < 2 * grid.width and classes < 20 else 256)
    for window in tracked(blocks, "Blending", len(blocks)):
        if working == grid:
            scores = tiles.blend(window, classes, store.get)
        else:
            scores = _resampled(window, grid, working, tiles, classes, store)
            if scores.any():  # gaps keep the outline that they have at the result's own pixel size
                dates = pair.views.read(grid.crop(window))
                scores *= np.isfinite(dates[0][0]) if dates else 0
        total = scores.sum(0)
        mapped = np.where(total > 0, scores.argmax(0), UNKNOWN).astype(np.uint8)
        confidence = np.where(total > 0, (100 * scores.max(0) / total.clip(1e-9)).round(), UNKNOWN).astype(np.uint8)
        yield window, mapped, confidence


def _resampled(
    window: Window, grid: Grid, working: Grid, tiles: TileGrid, classes: int, store: TileStore
) -> Probabilities:
    """Bilinear, at the centres of the window's pixels."""
    centres: list[NDArray[np.float64]] = [
        ((np.arange(side.start, side.stop) + 0.5) * length / own - 0.5).clip(0, length - 1)
        for side, own, length in zip(window, grid.shape, working.shape, strict=True)
    ]
    rows, columns = (slice(int(at[0]), int(np.ceil(at[-1])) + 1) for at in centres)
    scores = tiles.blend((rows, columns), classes, store.get)
    for axis, at, side in zip((1, 2), centres, (rows, columns), strict=True):
        below = at.astype(int) - side.start
        share = np.expand_dims((at % 1).astype(np.float32), 2 - axis)
        scores = scores.take(below, axis) * (1 - share) + scores.take(below + 1, axis, mode="clip") * share
    return scores
