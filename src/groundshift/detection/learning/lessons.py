"""Labels as pixels: what each polygon holds, and the ground just outside it that looks different."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from groundshift.classes import NOT_OBSERVED_NAME, UNCHANGED
from groundshift.datasets.labels import Labels
from groundshift.detection.detector import Scene
from groundshift.errors import GroundshiftError
from groundshift.imagery.coverage import Coverage
from groundshift.imagery.pair import Patch
from groundshift.tiling import Window

FOLDS = 4
NONE = -1  # as an owner: no label. As a fold: never held out
_CONFLICT = -2
_WIDEST_RING = 32  # px
_MOST_PLACES = 4  # at which one label is read


@dataclass(frozen=True)
class Lesson:
    patch: Patch
    inside: NDArray[np.int32]  # each pixel's label
    ring: NDArray[np.int32]  # the label that a pixel lies just outside of, and does not look like
    unlabelled: NDArray[np.bool_]


class Lessons:
    def __init__(self, labels: Labels, scene: Scene) -> None:
        self._labels, self._scene = labels, scene
        self._placed = placed = labels.place(scene.grid)
        self._coverage = Coverage(placed.shapes)
        self.classes, self.values, self.areas = labels.classes, placed.values, shapely.area(self._coverage.shapes)
        self._seen, self._conflicts = np.zeros(len(self.values), bool), self._overlapping()
        self._require_each_class(np.ones(len(self.values), bool), "lie outside the map. Move them onto it")
        # Cloud has no outline, and a point says nothing of its surroundings.
        self._cloud = np.array(self.classes)[self.values] == NOT_OBSERVED_NAME
        outlined = (self.values != UNCHANGED) & ~placed.is_point & ~self._cloud
        self._ring_widths = outlined * (np.sqrt(self.areas / np.pi) / 2).clip(2, _WIDEST_RING)

    def _overlapping(self) -> NDArray[np.bool_]:
        """From the outlines, since a large label is not read whole. Labels that only share a border do not count."""
        cores, found = shapely.buffer(self._coverage.shapes, -0.5), np.zeros(len(self.values), bool)
        for value in range(len(self.classes)):
            own = self.values == value
            found[np.flatnonzero(own)[shapely.STRtree(cores[~own]).query(cores[own], "intersects")[0]]] = True
        return found

    def places(self) -> list[tuple[float, float]]:
        """Rows and columns within each label: one for a small label, and a few spread over a large one."""
        places = []
        for shape in self._coverage.shapes:
            left, top, right, bottom = shape.bounds
            sides = np.ceil(np.array([bottom - top, right - left]) / 256).clip(1, 4).astype(int)
            rows, columns = np.linspace(top, bottom, sides[0] + 1), np.linspace(left, right, sides[1] + 1)
            cells = shapely.box(columns[:-1], rows[:-1, None], columns[1:], rows[1:, None]).ravel()
            parts = [part for part in shapely.intersection(shape, cells) if part.area]
            spots = shapely.point_on_surface(parts[:: -(-len(parts) // _MOST_PLACES)])
            places += [(spot.y, spot.x) for spot in spots]
        return places

    def read(self, window: Window) -> Lesson | None:
        if not (patch := self._scene.read(window)):
            return None
        inside = np.full(patch.observed.shape, NONE, np.int32)
        masks = list(self._coverage.within(window))
        for index, place, mask in masks:
            earlier = inside[place][mask]
            clash = (earlier == _CONFLICT) | ((earlier >= 0) & (self.values[earlier.clip(0)] != self.values[index]))
            inside[place][mask] = np.where(clash, _CONFLICT, np.where(earlier >= 0, earlier, index))
        for index, place, mask in masks:
            usable = inside[place][mask] != _CONFLICT
            self._conflicts[index] |= not usable.all()
            self._seen[index] |= (usable & patch.observed[place][mask]).any()
        unlabelled = (inside == NONE) & patch.observed
        inside[(inside == _CONFLICT) | ~patch.observed] = NONE
        return Lesson(patch, inside, self._ring(patch, inside, unlabelled), unlabelled)

    def _ring(self, patch: Patch, inside: NDArray[np.int32], unlabelled: NDArray[np.bool_]) -> NDArray[np.int32]:
        """A polygon may lie within a larger change, so ground that has its colours on both dates is left out."""
        ring = np.full(inside.shape, NONE, np.int32)
        if not (outlined := (inside >= 0) & (self._ring_widths[inside] > 0)).any():
            return ring
        distance, nearest = ndimage.distance_transform_edt(~outlined, return_indices=True)
        owner = inside[*nearest]
        near = unlabelled & (distance <= self._ring_widths[owner])
        colours = np.concatenate([patch.before, patch.after])
        for index in np.unique(owner[near]):
            own, around = colours[:, inside == index].astype(float), near & (owner == index)
            mean, precision = own.mean(1, keepdims=True), np.linalg.inv(np.cov(own, bias=True) + 9 * np.eye(6))
            usual, odd = (((precision @ (each - mean)) * (each - mean)).sum(0) for each in (own, colours[:, around]))
            ring[around] = np.where(odd > max(np.quantile(usual, 0.7), 2), index, NONE)
        return ring

    def check(self) -> None:
        """Once every label has been read."""
        numbers = self._placed.numbers
        remedy = "The shared pixels are not used: redraw them so that each pixel has one class"
        self._labels.warn(numbers[self._conflicts], "overlaps with another class", remedy)
        hidden = ~self._seen & ~self._conflicts & ~self._cloud
        self._labels.warn(numbers[hidden], "only cloud, mask or gap", "They are not used: move them to visible ground")
        cause = "lie under cloud, a mask, a gap or another class's polygons. Draw one on visible ground of its own"
        self._require_each_class(self._seen | self._cloud, cause)

    def _require_each_class(self, usable: NDArray[np.bool_], cause: str) -> None:
        for value, name in enumerate(self.classes):
            if not (usable & (self.values == value)).any():
                raise GroundshiftError(
                    f"The class '{name}' in {self._labels.path} has no usable pixel: its labels {cause}, "
                    "or delete that class."
                )

    def folds(self) -> NDArray[np.intp]:
        """Each label's fold. Labels of one class that touch are held out together."""
        shapes = self._coverage.shapes
        first, second = shapely.STRtree(shapes).query(shapes, "dwithin", distance=1)
        same = self.values[first] == self.values[second]
        groups = connected_components(coo_array((same[same], (first[same], second[same])), (len(shapes),) * 2))[1]
        folds = np.full(len(shapes), NONE)
        for value in range(len(self.classes)):
            own = np.unique(groups[self._seen & (self.values == value)])
            for number, group in enumerate(own if len(own) > 1 else ()):
                folds[groups == group] = number % FOLDS
        return folds
