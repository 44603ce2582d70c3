"""Running a detector over a scene, and turning its tiles into the map."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from groundshift.classes import UNKNOWN, mapped_classes
from groundshift.detection.detector import Batching, Detector, Scene
from groundshift.detection.store import Packed, TileStore, pack
from groundshift.detection.workers import Workers
from groundshift.terminal import say, tracked
from groundshift.threads import in_order
from groundshift.tiling import Piece, Probabilities, Window


def run_tiles(scene: Scene, detector: Detector, store: TileStore, workers: Workers) -> None:
    if done := store.numbers():
        say(f"Resuming: {len(done):,} of {len(scene.tiles):,} tiles are done.")
    left = (number for number in range(len(scene.tiles)) if number not in done)
    size = detector.batch if isinstance(detector, Batching) else 1
    batches = iter(lambda: list(islice(left, size)), [])
    answers = chain.from_iterable(workers(partial(_map_tiles, scene, detector), batches, detector.threads))
    try:
        for number, packed in tracked(answers, "Mapping", len(scene.tiles) - len(done)):
            if packed:
                store.put(number, packed)
    finally:
        store.commit()


def _map_tiles(scene: Scene, detector: Detector, numbers: list[int]) -> list[tuple[int, Packed | None]]:
    patches = [scene.read(scene.tiles.window(number)) for number in numbers]
    observed = [patch for patch in patches if patch]
    answers = iter(detector.many(observed)) if isinstance(detector, Batching) else map(detector, observed)
    # An unobserved pixel has probability 0 for every class, in every tile, so blending keeps it so.
    return [
        (number, pack(next(answers), patch.observed) if patch else None)
        for number, patch in zip(numbers, patches, strict=True)
    ]


def map_pieces(scene: Scene, classes: Sequence[str], store: TileStore) -> Iterator[Piece]:
    """They cover the result's grid once."""
    grid, working = scene.pair.grid, scene.grid

    def piece(window: Window) -> Piece:
        if working == grid:
            scores = scene.tiles.blend(window, len(classes), store.get)
        else:
            scores = _resampled(window, scene, len(classes), store)
            if scores.any():  # gaps keep the outline that they have at the result's own pixel size
                dates = scene.pair.views.read(grid.crop(window))
                scores *= np.isfinite(dates[0][0]) if dates else 0
        total, best = scores.sum(0), scores.max(0)
        mapped = np.zeros(best.shape, np.uint8)
        for value in reversed(range(len(classes))):  # several times faster than argmax over the first axis
            mapped[scores[value] == best] = value
        confidence = np.rint(100 * best / total.clip(1e-9)).astype(np.uint8)
        hidden = (total == 0) | (mapped == len(mapped_classes(classes)))
        mapped[hidden], confidence[hidden] = UNKNOWN, UNKNOWN
        return window, mapped, confidence

    blocks = grid.blocks(512 if working.width < 2 * grid.width and len(classes) < 20 else 256)
    return tracked(in_order(piece, blocks), "Blending", len(blocks))


def _resampled(window: Window, scene: Scene, classes: int, store: TileStore) -> Probabilities:
    """Bilinear, at the centres of the window's pixels."""
    centres: list[NDArray[np.float64]] = [
        ((np.arange(side.start, side.stop) + 0.5) * length / own - 0.5).clip(0, length - 1)
        for side, own, length in zip(window, scene.pair.grid.shape, scene.grid.shape, strict=True)
    ]
    rows, columns = (slice(int(at[0]), int(np.ceil(at[-1])) + 1) for at in centres)
    scores = scene.tiles.blend((rows, columns), classes, store.get)
    for axis, at, side in zip((1, 2), centres, (rows, columns), strict=True):
        below = at.astype(int) - side.start
        share = np.expand_dims((at % 1).astype(np.float32), 2 - axis)
        scores = scores.take(below, axis) * (1 - share) + scores.take(below + 1, axis, mode="clip") * share
    return scores
