"""Overlapping tiles over an image of any size, blended back into one seamless map."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[np.float32]  # (classes, height, width)
Window = tuple[slice, slice]  # rows, columns

_ALIGNMENT = 32  # the networks' coarsest stride: aligned tiles see the same patches where they overlap


@dataclass(frozen=True)
class Span:
    """One tile along one axis. It reads from `context`, maps `start:stop`, and finishes `start:done`."""

    context: int
    start: int
    done: int
    stop: int


def _spans(length: int, tile: int, overlap: int) -> list[Span]:
    if length <= tile:
        return [Span(0, 0, length, length)]
    # Equal tiles, smaller than the limit, cost less than full ones with a sliver left over.
    count = ceil((length - overlap) / (tile - overlap))
    step = min(tile - overlap, ceil((length - overlap) / count / _ALIGNMENT) * _ALIGNMENT)
    *starts, last = range(0, length - overlap, step)
    spans = [Span(start, start, start + step, start + step + overlap) for start in starts]
    missing = (step + overlap - (length - last)) // _ALIGNMENT * _ALIGNMENT
    return [*spans, Span(max(0, last - missing), last, length, length)]


def _fade_in(values: Probabilities, earlier: Probabilities, axis: int) -> None:
    length = earlier.shape[axis]
    weight = np.linspace(0, 1, length + 2, dtype=np.float32)[1:-1]
    shared = values.swapaxes(axis, -1)[..., :length]
    shared[...] = weight * shared + (1 - weight) * earlier.swapaxes(axis, -1)


class TileGrid:
    def __init__(self, height: int, width: int, tile: int) -> None:
        self.overlap = tile // 8
        self._rows = _spans(height, tile, self.overlap)
        self._columns = _spans(width, tile, self.overlap)

    def __len__(self) -> int:
        return len(self._rows) * len(self._columns)

    def windows(self) -> Iterator[Window]:
        for row in self._rows:
            for column in self._columns:
                yield slice(row.context, row.stop), slice(column.context, column.stop)

    def blend(self, tiles: Iterable[Probabilities]) -> Iterator[tuple[Window, Probabilities]]:
        """Turn one array for each of `windows()` into finished pieces that cover each pixel once.

        Only the overlap with the next row of tiles is kept in memory.
        """
        remaining = iter(tiles)
        above: dict[int, Probabilities] = {}
        for row in self._rows:
            left = None
            for column in self._columns:
                values = next(remaining)[:, row.start - row.context :, column.start - column.context :].copy()
                if left is not None:
                    _fade_in(values, left, axis=2)
                values, left = np.split(values, [column.done - column.start], axis=2)
                if column.start in above:
                    _fade_in(values, above[column.start], axis=1)
                values, below = np.split(values, [row.done - row.start], axis=1)
                above[column.start] = below.copy()
                yield (slice(row.start, row.done), slice(column.start, column.done)), values

    def assemble(self, tiles: Iterable[Probabilities]) -> Probabilities:
        """`blend`, into one array: for images that fit in memory."""
        pieces = [piece for _, piece in self.blend(tiles)]
        across = len(self._columns)
        return np.block([pieces[start : start + across] for start in range(0, len(pieces), across)])
