"""Where a raster's pixels lie, and how much ground each covers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from pyproj import Transformer
from pyproj.exceptions import ProjError
from rasterio.crs import CRS
from scipy.interpolate import make_interp_spline

from groundshift.tiling import Window

_AREA_NODES = 33  # along each side of a window; pixel area varies smoothly between them
_SAME_PLACE = 0.1  # px


@dataclass(frozen=True)
class Grid:
    height: int
    width: int
    transform: Affine
    crs: CRS | None

    @classmethod
    def of(cls, raster: Any) -> "Grid":
        return cls(raster.height, raster.width, raster.transform, raster.crs or None)

    @property
    def georeferenced(self) -> bool:
        return self.crs is not None or not self.transform.is_identity

    def difference(self, other: "Grid") -> str | None:
        """What keeps the two from lining up pixel for pixel, if anything does."""
        if self.georeferenced != other.georeferenced:
            return "only one is georeferenced"
        if self.crs != other.crs:
            return "their coordinate systems differ"
        if (self.height, self.width) != (other.height, other.width):
            return f"one is {self.width}x{self.height} px and the other {other.width}x{other.height}"
        corners = np.array([[0, self.width, 0, self.width], [0, 0, self.height, self.height]])
        offset = np.abs(np.array(~self.transform @ other.transform @ tuple(corners)) - corners).max()
        return f"their corners are up to {offset:.1f} px apart" if offset > _SAME_PLACE else None

    def place(self, columns: Any, rows: Any) -> Any:
        """The map coordinates, x and y, of arrays of pixel positions."""
        return self.transform @ (columns, rows)

    def blocks(self, side: int) -> list[Window]:
        return [
            (slice(top, min(top + side, self.height)), slice(left, min(left + side, self.width)))
            for top in range(0, self.height, side)
            for left in range(0, self.width, side)
        ]

    @cached_property
    def _to_geocentric(self) -> Transformer | None:
        try:
            return Transformer.from_crs(self.crs.to_wkt(), "EPSG:4978", always_xy=True) if self.crs else None
        except ProjError:  # a local grid that is not tied to the Earth
            return None

    def pixel_areas(self, window: Window) -> NDArray[np.float64] | None:
        """Square metres on the ellipsoid for each pixel, whatever the map's units and distortion."""
        transformer = self._to_geocentric
        if transformer is None:
            return None
        rows, columns = (np.linspace(side.start, side.stop, _AREA_NODES) for side in window)
        column, row = np.meshgrid(columns, rows)

        def position(right: float, down: float) -> NDArray[np.float64]:
            x, y = self.place(column + right, row + down)
            return np.stack(transformer.transform(x, y, np.zeros_like(x)), -1)

        with np.errstate(invalid="ignore"):  # a corner may lie off the Earth
            sides = position(0.5, 0) - position(-0.5, 0), position(0, 0.5) - position(0, -0.5)
            areas: NDArray[np.float64] = np.nan_to_num(np.linalg.norm(np.cross(*sides), axis=-1), posinf=0)
        if not areas.any():
            return None
        for axis, (nodes, side) in enumerate(zip((rows, columns), window, strict=True)):
            areas = make_interp_spline(nodes, areas, k=1, axis=axis)(np.arange(side.start, side.stop) + 0.5)
        return areas

    @cached_property
    def pixel_size_m(self) -> float | None:
        row, column = self.height // 2, self.width // 2
        areas = self.pixel_areas((slice(row, row + 1), slice(column, column + 1)))
        return None if areas is None else float(f"{areas[0, 0] ** 0.5:.4g}")
