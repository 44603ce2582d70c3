"""Connected regions of one class, traced block by block so that memory does not follow the scene's size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine, features
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from groundshift.classes import UNCHANGED, UNKNOWN
from groundshift.tiling import Window


@dataclass(frozen=True)
class Region:
    outline: shapely.Polygon  # in whole pixels, so that the parts of a region fit together exactly
    value: int
    pixels: int
    area_m2: float
    confidence_sum: float


class RegionTracer:
    """Takes a scene's blocks row by row. Pixels are connected through their sides, not their corners."""

    def __init__(self, height: int, width: int) -> None:
        self._height, self._width = height, width
        self._unfinished: list[Region] = []

    def add(
        self,
        window: Window,
        classes: NDArray[np.uint8],
        confidence: NDArray[np.uint8],
        areas: NDArray[np.float64],
    ) -> list[Region]:
        """The regions that this block completes."""
        rows, columns = window
        finished: list[Region] = []
        for region in _trace(window, classes, confidence, areas):
            left, top, right, bottom = region.outline.bounds
            inside = columns.start < left and right < columns.stop and rows.start < top and bottom < rows.stop
            (finished if inside else self._unfinished).append(region)
        if columns.stop == self._width:
            joined, self._unfinished = _join(self._unfinished), []
            for region in joined:
                goes_on = region.outline.bounds[3] == rows.stop < self._height
                (self._unfinished if goes_on else finished).append(region)
        return finished


def _trace(
    window: Window, classes: NDArray[np.uint8], confidence: NDArray[np.uint8], areas: NDArray[np.float64]
) -> Iterator[Region]:
    corner = Affine.translation(window[1].start, window[0].start)
    for value in sorted(set(np.unique(classes).tolist()) - {UNCHANGED, UNKNOWN}):
        mask = classes == value
        labels, _ = ndimage.label(mask)
        pixels, area, percent = (
            np.bincount(labels[mask], weights) for weights in (None, areas[mask], confidence[mask])
        )
        for geometry, number in features.shapes(labels, mask, transform=corner):
            label = int(number)
            yield Region(shapely.geometry.shape(geometry), value, int(pixels[label]), area[label], percent[label])


def _join(parts: Sequence[Region]) -> list[Region]:
    if not parts:
        return []
    outlines, values = np.array([part.outline for part in parts]), np.array([part.value for part in parts])
    first, second = shapely.STRtree(outlines).query(outlines, "intersects")
    candidates = (first < second) & (values[first] == values[second])
    first, second = first[candidates], second[candidates]
    share_a_side = shapely.relate_pattern(outlines[first], outlines[second], "****1****")
    links = coo_array((share_a_side[share_a_side], (first[share_a_side], second[share_a_side])), (len(parts),) * 2)
    groups: dict[int, list[Region]] = {}
    for part, group in zip(parts, connected_components(links, directed=False)[1].tolist(), strict=True):
        groups.setdefault(group, []).append(part)
    return [
        Region(
            shapely.union_all([part.outline for part in group]) if len(group) > 1 else group[0].outline,
            group[0].value,
            sum(part.pixels for part in group),
            sum(part.area_m2 for part in group),
            sum(part.confidence_sum for part in group),
        )
        for group in groups.values()
    ]
