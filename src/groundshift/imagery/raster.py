"""One image file: what its bands are, and its values with a mask of what was observed."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from os import fspath
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.vrt import WarpedVRT

from groundshift.errors import GroundshiftError
from groundshift.files import fingerprint
from groundshift.imagery.bands import RGB, Band
from groundshift.imagery.grid import Grid
from groundshift.imagery.opening import Address, OpenFiles, file_name, reading, without_secrets
from groundshift.tiling import Window

MAX_BANDS = 1000
_SAMPLE_SIDE = 1024
_FILL = -9999  # no brightness is this low: it is a nodata value that the file forgot to declare


class RasterFile:
    def __init__(self, address: Address, files: OpenFiles) -> None:
        self.label, self.name = without_secrets(address), file_name(address)
        # Another machine's worker has another working folder.
        self._address = str(Path(address).absolute()) if Path(address).exists() else fspath(address)
        self._files = files
        raster = files.get(self._address)
        self._check(raster)
        self.dtype: str = raster.dtypes[0]
        self.tags: dict[str, str] = raster.tags() | raster.tags(ns="ENVI") | raster.tags(ns="IMAGERY")
        # A raw scene is placed by control points or a camera model, and has no grid until it is warped.
        self._raw = raster.transform.is_identity and bool(raster.gcps[0] or raster.rpcs)
        with reading(address):
            self.grid = Grid.of(self._view(raster))
        if self.grid.transform.is_degenerate:
            raise GroundshiftError(f"{self.label} gives its pixels no size. Correct its georeferencing.")
        # Sentinel-2 and Landsat store black as a number well above zero, and may declare it.
        self.blacks = [-offset / (scale or 1) for scale, offset in zip(raster.scales, raster.offsets, strict=True)]
        self._palette = None
        self.bands = [
            Band(text or "", meaning.name, raster.tags(number) | raster.tags(number, ns="IMAGERY"))
            for number, text, meaning in zip(raster.indexes, raster.descriptions, raster.colorinterp, strict=True)
        ]
        if raster.colorinterp[0] == ColorInterp.palette:
            self._palette = np.array(list(raster.colormap(1).values()), np.uint8)[:, :3].T
            self.bands, self.dtype, self.blacks = [Band(colour) for colour in RGB], "uint8", [0] * 3

    def _check(self, raster: Any) -> None:
        if not raster.count and raster.subdatasets:
            raise GroundshiftError(
                f"{self.label} holds several images. Give one of them: "
                f"{', '.join(map(without_secrets, raster.subdatasets[:8]))}"
            )
        if not raster.count or "complex" in raster.dtypes[0]:
            raise GroundshiftError(f"{self.label} has no bands of brightness values. Save its image as a GeoTIFF.")
        if raster.count > MAX_BANDS:
            raise GroundshiftError(
                f"{self.label} has {raster.count:,} bands, and the limit is {MAX_BANDS:,}. Save the ones you need."
            )
        is_raw = raster.driver == "ENVI" and "file_compression" not in raster.tags(ns="ENVI")
        if is_raw and Path(self._address).is_file():
            size = raster.width * raster.height * raster.count * np.dtype(raster.dtypes[0]).itemsize
            if Path(self._address).stat().st_size < size:  # GDAL would read the missing part as zeros
                raise GroundshiftError(f"{self.label} is shorter than its header says. Check that it is whole.")

    def _view(self, raster: Any) -> Any:
        if not self._raw:
            return raster
        return WarpedVRT(raster, src_crs=raster.gcps[1] or "EPSG:4326", resampling=Resampling.bilinear)

    def read(
        self,
        bands: Sequence[int],
        window: Window | None = None,
        shape: tuple[int, int] | None = None,
        resampling: Resampling = Resampling.nearest,
        as_stored: bool = False,
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """`(bands, H, W)` values at their stored depth, and where they were observed. Bands count from 0.

        `as_stored` gives a palette's indices in place of its colours.
        """
        where = {"window": rasterio.windows.Window.from_slices(*window) if window else None, "out_shape": shape}
        numbers = [band + 1 for band in bands] if self._palette is None else [1]
        with reading(self._address):
            alpha = self._true_alpha
            raster = self._view(self._files.get_tiled(self._address))
            resampling = resampling if self._palette is None else Resampling.nearest
            values = raster.read(numbers, resampling=resampling, **where)
            observed = np.ones(values.shape[1:], bool)
            if values.dtype.kind != "u":
                observed &= (np.isfinite(values) & (values > _FILL)).all(0)
                values = values.clip(None, 1e30) if values.dtype.kind == "f" else values  # sums must stay finite
            # One band at the nodata value is a dark pixel; all of them are a gap.
            if not {MaskFlags.alpha, MaskFlags.all_valid} & set(raster.mask_flag_enums[numbers[0] - 1]):
                masks = raster.read_masks(numbers, **where)
                observed &= masks.all(0) if raster.nodata and values.dtype != np.uint8 else masks.any(0)
            if alpha:
                observed &= raster.read(alpha, **where) > 0
        if self._palette is not None and not as_stored:
            values = self._palette[list(bands)].take(values[0], axis=1, mode="clip")
        return values, observed

    def _sample(self, band: int) -> NDArray[Any]:
        raster = self._files.get(self._address)
        return np.asarray(raster.read(band, out_shape=tuple(min(side, _SAMPLE_SIDE) for side in raster.shape)))

    @cached_property
    def _true_alpha(self) -> int | None:
        """Near-infrared is often tagged as alpha. A real one is nearly all clear or opaque."""
        meanings = [band.meaning for band in self.bands]
        if "alpha" not in meanings:
            return None
        number = meanings.index("alpha") + 1
        sample = self._sample(number)
        return number if not sample.any() or np.isin(sample[sample > 0], (1, 255, 65535)).mean() > 0.5 else None

    @property
    def has_false_alpha(self) -> bool:
        with reading(self._address):
            return any(band.meaning == "alpha" for band in self.bands) and not self._true_alpha

    def fingerprint(self) -> str:
        """Of its files, headers and a VRT's members too. A remote one is not fetched whole."""
        raster = self._files.get(self._address)
        paths = [Path(name) for name in raster.files if not name.endswith((".aux.xml", ".ovr"))]
        # QGIS adds statistics to those two as it shows a file, so what else they may hold is hashed as it was read.
        digest = hashlib.sha256(_header_text(self.grid, raster.nodata).encode())
        if paths and all(path.is_file() for path in paths):
            digest.update(fingerprint(paths).encode())
        else:
            with reading(self._address):
                digest.update(self._sample(1).tobytes())
                blocks = islice(raster.block_windows(1), 100_000 if raster.driver == "GTiff" else 0)
                for (row, column), _ in blocks:  # a compressed block's size follows its content
                    digest.update(str(raster.get_tag_item(f"BLOCK_SIZE_{column}_{row}", "TIFF", 1)).encode())
        return digest.hexdigest()


def _header_text(grid: Grid, nodata: float | None) -> str:
    """Stored labels, decisions and samples are tied to a hash of this very text, so no library's `repr` makes it."""
    transform = "Affine({}, {}, {},\n       {}, {}, {})".format(*grid.transform[:6])
    crs = f"CRS.from_wkt('{grid.crs.to_wkt()}')" if grid.crs else None
    return f"({grid.shape}, {transform}, {crs}, {nodata})"
