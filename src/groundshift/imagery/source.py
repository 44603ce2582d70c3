"""One date's file, read as red, green and blue with a mask of what was observed."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning, RasterioError

from groundshift.errors import GroundshiftError
from groundshift.imagery.grid import Grid
from groundshift.stretch import Stretch
from groundshift.tiling import Window

_RGB = ("red", "green", "blue")
_SAMPLE_SIDE = 1024

# Both are normal input here: plain PNGs, and files with a nodata value as well as an alpha band.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
warnings.filterwarnings("ignore", category=NodataShadowWarning)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        # GDAL's whole-image shortcut returns a truncated PNG's missing rows as garbage, with no error.
        with rasterio.Env(GDAL_PNG_WHOLE_IMAGE_OPTIM="NO", GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE"):
            yield
    except RasterioError as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise GroundshiftError(f"{path} cannot be read as an image ({cause}). Check that it is whole.") from error


def open_raster(path: Path) -> Any:
    if not path.is_file():
        raise GroundshiftError(f"{path} {'is a folder' if path.is_dir() else 'does not exist'}. Give an image file.")
    with reading(path):
        return rasterio.open(path)


class Source:
    def __init__(self, path: Path, raster: Any, bands: Sequence[int] | None) -> None:
        self.path, self._raster = path, raster
        self.grid = Grid.of(raster)
        if not raster.count or "complex" in raster.dtypes[0]:
            raise GroundshiftError(f"{path} has no bands of brightness values. Save its image as a GeoTIFF.")
        if bands and (wrong := [band for band in bands if not 1 <= band <= raster.count]):
            raise GroundshiftError(f"{path} has no band {wrong[0]}. Choose from 1 to {raster.count}.")
        found = bands or _named_bands(raster)
        self.bands_guessed = not found and raster.count > 3
        self.bands = list(found or ([1, 2, 3] if raster.count >= 3 else [1]))
        self._palette = None
        if raster.colorinterp[0] == ColorInterp.palette:
            self._palette = np.array(list(raster.colormap(1).values()), np.uint8)[:, :3].T
        self._alpha = self._true_alpha()

    @property
    def files(self) -> list[Path]:
        """With its headers and side files, and a VRT's members."""
        return [Path(name) for name in self._raster.files if Path(name).is_file()]

    def read(self, window: Window | None = None) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """`(3, H, W)` values at their stored depth, and where they were observed."""
        return self._read(window=rasterio.windows.Window.from_slices(*window) if window else None)

    def fit_stretch(self) -> Stretch:
        if self._palette is not None or self._raster.dtypes[0] == "uint8":
            return Stretch()
        values, observed = self._read(out_shape=self._sample_shape())
        return Stretch.fit(values[:, observed])

    def _read(self, **where: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        with reading(self.path):
            values = self._raster.read(self.bands, **where)
            observed = np.isfinite(values).all(0)
            # One band at the nodata value is a dark pixel; all of them are a gap.
            if MaskFlags.alpha not in self._raster.mask_flag_enums[self.bands[0] - 1]:
                observed &= self._raster.read_masks(self.bands, **where).any(0)
            if self._alpha:
                observed &= self._raster.read(self._alpha, **where) > 0
        if self._palette is not None:
            return self._palette.take(values[0], axis=1, mode="clip"), observed
        return values.repeat(3 // len(values), axis=0), observed

    def _sample_shape(self) -> tuple[int, int]:
        return min(self.grid.height, _SAMPLE_SIDE), min(self.grid.width, _SAMPLE_SIDE)

    def _true_alpha(self) -> int | None:
        """Near-infrared is often tagged as alpha. A real one is nearly all clear or opaque."""
        if ColorInterp.alpha not in self._raster.colorinterp:
            return None
        band: int = self._raster.colorinterp.index(ColorInterp.alpha) + 1
        with reading(self.path):
            sample = self._raster.read(band, out_shape=self._sample_shape())
        shown = sample[sample > 0]
        return band if not shown.size or np.mean(shown == shown.max()) > 0.5 else None


def _named_bands(raster: Any) -> list[int] | None:
    described = [(text or "").strip().lower() for text in raster.descriptions]
    for names in (described, [meaning.name for meaning in raster.colorinterp]):
        if set(_RGB) <= set(names):
            return [names.index(colour) + 1 for colour in _RGB]
    return None


@contextmanager
def open_source(path: Path, bands: Sequence[int] | None = None) -> Iterator[Source]:
    with open_raster(path) as raster:
        yield Source(path, raster, bands)
