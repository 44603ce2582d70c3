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


def write_rasters(change: Path, confidence: Path, grid: Grid, classes: Sequence[str], pieces: Iterable[Piece]) -> None:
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
    # GDAL makes a cloud-optimised file only by copying a finished one.
    drafts = change.with_suffix(".draft.tif"), confidence.with_suffix(".draft.tif")
    with (
        rasterio.open(drafts[0], "w", **profile) as classes_file,
        rasterio.open(drafts[1], "w", **profile) as percent_file,
    ):
        classes_file.write_colormap(1, {value: class_colour(value) for value in range(len(classes))})
        classes_file.update_tags(1, **{f"CLASS_{value}": name for value, name in enumerate(classes)})
        classes_file.set_band_description(1, "class")
        percent_file.set_band_description(1, "confidence in percent")
        for window, values, percent in pieces:
            place = rasterio.windows.Window.from_slices(*window)
            classes_file.write(values, 1, window=place)
            percent_file.write(percent, 1, window=place)
    for draft, final in zip(drafts, (change, confidence), strict=True):
        rasterio.shutil.copy(draft, final, driver="COG", compress="deflate", resampling="nearest", bigtiff="if_safer")
        draft.unlink()
