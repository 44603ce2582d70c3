"""The black collar round a scene, which many files do not declare as nodata."""

import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from groundshift.tiling import Window, intersection, relative

Mask = NDArray[np.bool_]
Place = tuple[int, int]  # a block's top and left

_BLOCK = 512
_SHORTEST_RUN = 8  # px along the edge. A black shadow that the edge cuts through is shorter
# Lossy compression leaves a fringe of nearly black pixels beside a collar.
_FRINGE = 32  # px
_NEARLY_BLACK = 0.1  # of the ground's brightness
# Each side's step to the next block, and its line of pixels. Opposite sides are two apart.
_SIDES: tuple[tuple[Place, Any], ...] = (
    ((-1, 0), np.s_[0, :]),
    ((0, -1), np.s_[:, 0]),
    ((1, 0), np.s_[-1, :]),
    ((0, 1), np.s_[:, -1]),
)


class Collar:
    """The all-zero pixels that connect to the edge of `region`, flooded block by block from there.

    Only blocks that the flood reaches are read, and they are kept compressed.
    """

    def __init__(self, region: Window, read: Callable[[Window], NDArray[np.float32]]) -> None:
        self._region = region
        self._blocks: dict[Place, bytes] = {}
        self.found = False
        self._ground: list[float] = []  # the brightness of each block that was read
        places = {(top, left) for top in self._starts(0, region) for left in self._starts(1, region)}

        def neighbour(place: Place, side: int) -> Place:
            return place[0] + _BLOCK * _SIDES[side][0][0], place[1] + _BLOCK * _SIDES[side][0][1]

        # None stands for the region's own edge.
        entries: dict[Place, list[tuple[int, Mask | None]]] = {}
        for place in sorted(places, reverse=True):
            if outer := [side for side in range(4) if neighbour(place, side) not in places]:
                entries[place] = [(side, None) for side in outer]
        while entries:
            place, lines = entries.popitem()
            known = self._block(place)
            if all(line is not None and not (line & ~known[_SIDES[side][1]]).any() for side, line in lines):
                continue
            values = read(self._window(place))
            black = (values == 0).all(0)
            if (lit := values[:, ::4, ::4][values[:, ::4, ::4] > 0]).size:
                self._ground.append(float(lit.mean()))
            reached = _flood(black | np.isnan(values).any(0), lines) & ~known
            if reached.any():
                self.found |= bool((reached & black).any())
                self._blocks[place] = zlib.compress(np.packbits(reached | known).tobytes())
            for side, (_, line) in enumerate(_SIDES):
                if reached[line].any() and neighbour(place, side) in places:
                    entries.setdefault(neighbour(place, side), []).append(((side + 2) % 4, reached[line].copy()))

    def _starts(self, axis: int, window: Window) -> range:
        origin, end = self._region[axis].start, min(self._region[axis].stop, window[axis].stop)
        return range(origin + max(0, window[axis].start - origin) // _BLOCK * _BLOCK, end, _BLOCK)

    def _window(self, place: Place) -> Window:
        (top, left), (rows, columns) = place, self._region
        return slice(top, min(top + _BLOCK, rows.stop)), slice(left, min(left + _BLOCK, columns.stop))

    def _block(self, place: Place) -> Mask:
        height, width = (side.stop - side.start for side in self._window(place))
        if place not in self._blocks:
            return np.zeros((height, width), bool)
        bits = np.frombuffer(zlib.decompress(self._blocks[place]), np.uint8)
        return np.unpackbits(bits, count=height * width).reshape(height, width).astype(bool)

    @cached_property
    def _nearly_black(self) -> float:
        return _NEARLY_BLACK * float(np.median(self._ground or [0]))

    def with_fringe(self, window: Window, values: NDArray[np.float32]) -> Mask:
        rows, columns = (slice(side.start - _FRINGE, side.stop + _FRINGE) for side in window)
        if not (wider := self.mask((rows, columns))).any():
            return np.zeros(values.shape[1:], bool)
        near = ndimage.maximum_filter(wider, 2 * _FRINGE + 1)[_FRINGE:-_FRINGE, _FRINGE:-_FRINGE]
        return np.asarray(near & (np.abs(values) <= self._nearly_black).all(0))

    def mask(self, window: Window) -> Mask:
        mask = np.zeros([side.stop - side.start for side in window], bool)
        for place in ((top, left) for top in self._starts(0, window) for left in self._starts(1, window)):
            if place in self._blocks and (shared := intersection(window, self._window(place))):
                mask[relative(shared, window)] = self._block(place)[relative(shared, self._window(place))]
        return mask


def _flood(empty: Mask, entries: list[tuple[int, Mask | None]]) -> Mask:
    labels, _ = ndimage.label(empty)
    seeds = []
    for side, line in entries:
        edge = _SIDES[side][1]
        if line is None:
            line = ndimage.binary_opening(empty[edge], np.ones(min(_SHORTEST_RUN, len(empty[edge]))))
        seeds.append(labels[edge][line])
    return np.asarray(np.isin(labels, np.concatenate(seeds)) & empty)
