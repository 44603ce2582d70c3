"""change.tif and confidence.tif."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray

from groundshift.classes import UNKNOWN, class_colour
from groundshift.imagery.grid import Grid
from groundshift.tiling import Window

Piece = tuple[Window, NDArray[np.uint8], NDArray[np.uint8]]  # with its classes and confidence


def write_drafts(change: Path, confidence: Path, grid: Grid, classes: Sequence[str], pieces: Iterable[Piece]) -> None:
    profile = {
        "driver": "GTiff",
        "height": grid.height,
        "width": grid.width,
        "count": 1,
        "dtype": "uint8",
        "nodata": UNKNOWN,
        "crs": grid.crs,
        "transform": grid.transform if grid.georeferenced else None,
        "tiled": True,
        "compress": "zstd",
        "zstd_level": 1,
        "bigtiff": "if_safer",
    }
    with (
        rasterio.open(change, "w", **profile) as classes_file,
        rasterio.open(confidence, "w", **profile) as percent_file,
    ):
        classes_file.write_colormap(1, {value: class_colour(value) for value in range(len(classes))})
        classes_file.update_tags(1, **{f"CLASS_{value}": name for value, name in enumerate(classes)})
        classes_file.set_band_description(1, "class")
        percent_file.set_band_description(1, "confidence in percent")
        for window, values, percent in pieces:
            place = rasterio.windows.Window.from_slices(*window)
            classes_file.write(values, 1, window=place)
            percent_file.write(percent, 1, window=place)


def finish_raster(draft: Path, final: Path, pixels: NDArray[np.int64] | None) -> None:
    """Copy `draft` as a cloud-optimised file. `pixels` is how many of each value it must hold."""
    rasterio.shutil.copy(draft, final, driver="COG", compress="deflate", resampling="nearest", bigtiff="if_safer")
    # GDAL does not report every failed write, as on a full disk, so the file is read back.
    counts = np.zeros(UNKNOWN + 1, np.int64)
    with rasterio.open(draft) as original, rasterio.open(final) as copy:
        for _, window in copy.block_windows(1):
            values = copy.read(1, window=window)
            counts += np.bincount(values.ravel(), minlength=UNKNOWN + 1)
            if not np.array_equal(values, original.read(1, window=window)):
                raise OSError(f"{final.name} is incomplete")
    if pixels is not None and not np.array_equal(counts, pixels):
        raise OSError(f"{final.name} is incomplete")
    draft.unlink()
