"""Two dates, put right, that are read window by window."""

from dataclasses import dataclass, field
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from groundshift.imagery.grid import Grid, smooth_field
from groundshift.imagery.masks import Screen
from groundshift.imagery.mosaic import Mosaic, Values
from groundshift.imagery.radiometry import Radiometry
from groundshift.imagery.shift import Shift

_GAP_GREY = 100
_SPLINE_MARGIN = 8  # px


@dataclass(frozen=True)
class Patch:
    before: NDArray[np.uint8]  # (3, H, W)
    after: NDArray[np.uint8]
    observed: NDArray[np.bool_]  # on both dates


@dataclass
class View:
    """One date's values, with NaN wherever its ground is hidden."""

    mosaic: Mosaic
    grey: bool  # one date in grey makes both so
    screens: list[Screen] = field(default_factory=list)

    def read(self, grid: Grid, nearest: bool = False) -> Values:
        values = self.mosaic.read(grid, nearest)
        if self.grey and len(values) > 1:
            values = values.mean(0, keepdims=True)
        for screen in self.screens:
            values[:, screen(grid)] = np.nan
        return values


@dataclass
class Views:
    """Both dates in line, at their stored brightness. Each reads any grid that is a part or a scaling of `grid`."""

    grid: Grid
    before: View
    after: View
    exclusions: list[Screen]
    shift: Shift = field(default_factory=lambda: Shift(0))

    def read(self, grid: Grid) -> tuple[Values, Values] | None:
        """None, as early as it is known, where nothing was observed on both dates."""
        hidden = np.zeros(grid.shape, bool)
        for screen in self.exclusions:
            hidden |= screen(grid)
        dates = []
        for read in (self.after.read, self._read_moved):
            if hidden.all():
                return None
            dates.append(read(grid))
            hidden |= np.isnan(dates[-1][0])
        for values in dates:
            values[:, hidden] = np.nan
        return None if hidden.all() else (dates[1], dates[0])

    def _read_moved(self, grid: Grid) -> Values:
        to_scene = ~self.grid.transform @ grid.transform
        scale = np.array([to_scene.a, to_scene.e])
        if self.shift.field is None:
            return self.before.read(grid.moved(*self.shift.offset / scale))
        window = slice(0, grid.height), slice(0, grid.width)
        offsets = smooth_field(window, lambda *at: self.shift.at(*to_scene @ at)) / scale[:, None, None]
        margin = ceil(np.abs(offsets).max()) + _SPLINE_MARGIN
        return _displace(self.before.read(grid.padded(margin)), np.indices(grid.shape) + margin + offsets[::-1])


def _displace(values: Values, positions: NDArray[np.float64]) -> Values:
    gaps = np.isnan(values[0])
    if gaps.any() and not gaps.all():  # a spline would spread NaN everywhere
        values = values[:, *ndimage.distance_transform_edt(gaps, return_distances=False, return_indices=True)]
    moved = np.stack([ndimage.map_coordinates(band, positions, order=3, mode="mirror") for band in values])
    moved[:, ndimage.map_coordinates(gaps, positions, order=0)] = np.nan
    return moved


@dataclass(frozen=True)
class Pair:
    views: Views
    radiometry: Radiometry
    corrections: list[str]

    @property
    def grid(self) -> Grid:
        return self.views.grid

    def read(self, grid: Grid) -> Patch | None:
        if (dates := self.views.read(grid)) is None:
            return None
        # The same grey on both dates keeps a gap's edge from looking like change.
        before, after = (
            np.nan_to_num(line(values), nan=_GAP_GREY).clip(0, 255).round().astype(np.uint8).repeat(3 // len(values), 0)
            for line, values in zip((self.radiometry.before, self.radiometry.after), dates, strict=True)
        )
        return Patch(before, after, np.isfinite(dates[0][0]))

    def describe(self) -> dict[str, Any]:
        shift = self.views.shift
        return {
            "shift": {
                "moved": shift.moves,
                "right_px": -shift.offset[0] + 0.0,
                "down_px": -shift.offset[1] + 0.0,
                "variation_px": round(shift.variation, 2),
                "windows": shift.windows,
                "agreeing_windows": shift.agreeing,
            },
            "brightness": {"before": self.radiometry.before.describe(), "after": self.radiometry.after.describe()},
        }
