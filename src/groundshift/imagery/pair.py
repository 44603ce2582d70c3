"""Two dates on one grid."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray

from groundshift.errors import GroundshiftError
from groundshift.imagery.source import Source, open_source
from groundshift.stretch import Stretch
from groundshift.tiling import Window

MAX_SIDE = 500_000  # px
MAX_PIXELS = 50_000_000_000
_CACHE_BYTES = 256 * 2**20  # GDAL's default is a share of the machine's memory, which a large scene fills


@dataclass(frozen=True)
class Patch:
    before: NDArray[np.uint8]  # (3, H, W)
    after: NDArray[np.uint8]
    observed: NDArray[np.bool_]  # on both dates


class Pair:
    def __init__(self, before: Source, after: Source) -> None:
        self.sources = {"before": before, "after": after}
        self.grid = after.grid
        if max(self.grid.height, self.grid.width) > MAX_SIDE or self.grid.height * self.grid.width > MAX_PIXELS:
            raise GroundshiftError(
                f"{after.path} is {self.grid.width}x{self.grid.height} px, and the limit is {MAX_SIDE:,} px a side "
                f"and {MAX_PIXELS:,} in all. Map it in parts."
            )
        if difference := before.grid.difference(after.grid):
            raise GroundshiftError(
                f"{before.path} and {after.path} are not on one grid: {difference}. Warp BEFORE onto AFTER's "
                "grid first, for example with `rio warp BEFORE aligned.tif --like AFTER`."
            )
        self._stretches = {date: source.fit_stretch() for date, source in self.sources.items()}
        self.corrections: list[str] = []
        for date, source in self.sources.items():
            if source.bands_guessed:
                self.corrections.append(
                    f"{date}: its bands have no names, so 1, 2 and 3 were taken as red, green and blue. "
                    "Use --bands if that is wrong."
                )
            if (stretch := self._stretches[date]) != Stretch():
                self.corrections.append(
                    f"{date}: values from {stretch.low:g} to {stretch.high:g} were scaled to 8 bits."
                )

    def read(self, window: Window) -> Patch:
        (before, seen_before), (after, seen_after) = (source.read(window) for source in self.sources.values())
        observed = seen_before & seen_after
        # Blanking a gap on both dates keeps its edge from looking like change.
        before = self._stretches["before"].apply(before) * observed
        after = self._stretches["after"].apply(after) * observed
        return Patch(before, after, observed)


@contextmanager
def open_pair(before: Path, after: Path, bands: Sequence[int] | None = None) -> Iterator[Pair]:
    if bands is not None and len(bands) not in (1, 3):
        raise GroundshiftError("--bands takes three band numbers (red, green, blue), or one for a grey image.")
    with (
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES),
        open_source(before, bands) as first,
        open_source(after, bands) as second,
    ):
        yield Pair(first, second)
