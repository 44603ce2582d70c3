"""Masks that come as rasters: a satellite product's own, or the user's."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundshift.imagery.grid import Grid
from groundshift.imagery.mosaic import Mosaic, Part

Screen = Callable[[Grid], NDArray[np.bool_]]  # true where the ground is hidden

_HIDDEN: dict[str, Callable[[NDArray[Any]], NDArray[np.bool_]]] = {
    # Sentinel-2: no data, defective, cloud shadow, cloud of medium and high probability, cirrus.
    "SCL": lambda codes: np.isin(codes, (0, 1, 3, 8, 9, 10)),
    # Landsat Collection 2, bits 0 to 4: fill, dilated cloud, cirrus, cloud, cloud shadow.
    "QA_PIXEL": lambda codes: codes & 0b11111 != 0,
    # Landsat Collection 1: fill, cloud, and cloud shadow of high confidence.
    "BQA": lambda codes: (codes & 0b10001 != 0) | (codes >> 7 & 3 == 3),
}


def quality_kind(name: str) -> str | None:
    """Of a file or band that its name shows to be a product's cloud mask."""
    words = "_{}_".format("_".join(re.findall("[A-Z0-9]+", name.upper())))
    return next((kind for kind in _HIDDEN if f"_{kind}_" in words), None)


def raster_screen(parts: Sequence[Part], kind: str | None) -> Screen:
    """Without a `kind`, every value but 0 and nodata hides the ground."""
    mosaic = Mosaic(parts, as_stored=True)

    def hidden(grid: Grid) -> NDArray[np.bool_]:
        values = mosaic.read(grid, nearest=True)[0]
        known, values = np.isfinite(values), np.nan_to_num(values)
        return np.asarray(known & (_HIDDEN[kind](values.astype(np.int32)) if kind else values != 0))

    return hidden
