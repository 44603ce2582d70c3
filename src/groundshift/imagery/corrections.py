"""Putting a scene right. Each correction is fitted once, from a bounded sample, and stated in one line."""

from collections.abc import Callable, Iterator
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from groundshift.imagery.clouds import find_cloud
from groundshift.imagery.grid import Grid
from groundshift.imagery.inputs import Image, Inputs
from groundshift.imagery.masks import Screen, raster_screen
from groundshift.imagery.mosaic import Mosaic, Part, Values
from groundshift.imagery.pair import Pair, View, Views, for_people
from groundshift.imagery.radiometry import fit_radiometry
from groundshift.imagery.raster import RasterFile
from groundshift.imagery.shift import REACH, Shift, measure_shift
from groundshift.stretch import Look
from groundshift.terminal import tracked
from groundshift.threads import in_order
from groundshift.tiling import Window

_OVERVIEW_CELLS = 1536**2
_FINEST_CELL_M = 2
_ASSUMED_PIXEL_M = 0.5  # of a plain image. Assuming coarser pixels would take its roofs for cloud
_WINDOWS = 196
_MOST_OTHER_BANDS = 60  # the neighbouring bands of a hyperspectral image repeat each other


def correct(inputs: Inputs, wanted: Look, all_bands: bool = False) -> Pair:
    """`wanted` is the brightness that the detector expects."""
    images, grid = (inputs.before, inputs.after), inputs.grid
    for image in images:
        image.mosaic.find_collars(grid.padded(2 * REACH))
    notes = [f"{image.role}: {note}" for image in images for note in _delivery_notes(image, grid)]
    grey = min(image.mosaic.channels for image in images) == 1
    if grey and max(image.mosaic.channels for image in images) > 1:
        notes.append("One date is grey, so both are compared in grey.")
    if grid.shape != inputs.after.mosaic.grid.shape and not inputs.options.aoi:
        notes.append(f"The map is cut to the {grid.width:,}x{grid.height:,} px that both dates cover.")

    before, after = (View(image.mosaic, grey) for image in images)
    views = Views(grid, before, after, [exclusion.screen for exclusion in inputs.exclusions])
    coarse = _survey_grid(grid)
    surveys = {
        role: _by_block(coarse, f"Surveying {role}", partial(view.read, nearest=True))
        for role, view in (("before", before), ("after", after))
    }
    observed = _hide_ground(inputs, views, coarse, surveys, notes)
    windows = _sample_windows(grid, observed)
    if inputs.options.align:
        views.shift = _measure_shift(views, windows)
        notes.append(_describe_shift(views.shift, grid))
    sample = [dates for window in windows if (dates := views.read(grid.crop(window)))]
    same_depth = inputs.before.delivery.files[0].dtype == inputs.after.delivery.files[0].dtype
    radiometry = fit_radiometry(sample, same_depth, wanted)
    others = _other_bands(inputs, views, notes) if all_bands else None
    cells = np.round(np.array(views.shift.offset[::-1]) * coarse.shape / grid.shape)
    moved = ndimage.shift(surveys["before"], (0, *-cells), order=0, cval=np.nan) if cells.any() else surveys["before"]
    thumbnails = for_people(radiometry.before(moved)), for_people(radiometry.after(surveys["after"]))
    return Pair(views, radiometry, notes + radiometry.notes, windows, others, thumbnails)


def _survey_grid(grid: Grid) -> Grid:
    finest = round(_FINEST_CELL_M / (grid.pixel_size_m or _ASSUMED_PIXEL_M))
    step = max(ceil((grid.height * grid.width / _OVERVIEW_CELLS) ** 0.5), finest)
    return grid.resized(*(ceil(side / step) for side in grid.shape))


def _other_bands(inputs: Inputs, views: Views, notes: list[str]) -> Views | None:
    first, second = inputs.before.delivery.others, inputs.after.delivery.others
    shared = [name for name in second if name in first]
    if len(first) == len(second) and not shared:  # one date in band files, and one stacked
        first, shared = dict(zip(second, first.values(), strict=True)), list(second)
    if len(shared) < max(len(first), len(second)):
        notes.append(
            f"Beyond the visible bands, BEFORE has {len(first)} and AFTER {len(second)}. "
            f"{len(shared) or 'None'} could be paired, and the rest are not used."
        )
    if not shared:
        return None
    used = shared[:: ceil(len(shared) / _MOST_OTHER_BANDS)]
    notes.append(f"{len(used)} of the {len(shared)} bands beyond red, green and blue are compared too.")
    dates = []
    for sources in (first, second):
        bands: dict[RasterFile, dict[int, int]] = {}
        for channel, name in enumerate(used):
            for file, band in sources[name]:
                bands.setdefault(file, {})[channel] = band
        dates.append(View(Mosaic([Part(file, own) for file, own in bands.items()]), grey=False))
        dates[-1].mosaic.find_collars(views.grid.padded(2 * REACH))
    return Views(views.grid, dates[0], dates[1], [], views.shift)


def _delivery_notes(image: Image, grid: Grid) -> Iterator[str]:
    yield from image.delivery.notes
    if image.delivery.files[0].has_false_alpha:
        yield "its band tagged as alpha holds an image, such as near-infrared, so it is not used as a mask."
    if off_grid := [lattice.grid for lattice in image.mosaic.lattices if not lattice.grid.window_of(grid)]:
        own = off_grid[0]
        system = ":".join(own.crs.to_authority() or ["its own coordinates"]) if own.crs else "its own grid"
        size = f" at {own.pixel_size_m:.3g} m" if own.pixel_size_m else ""
        yield f"warped from {system}{size} onto AFTER's grid."
    if any(lattice.collar for lattice in image.mosaic.lattices):
        yield "its black collar, which it does not declare as nodata, is not observed."


def _share(mask: NDArray[np.bool_]) -> str:
    return "none" if not mask.any() else "under 1%" if mask.mean() < 0.01 else f"about {mask.mean():.0%}"


def _hide_ground(
    inputs: Inputs, views: Views, coarse: Grid, overviews: dict[str, Values], notes: list[str]
) -> NDArray[np.bool_]:
    """Give each date its cloud mask, and return a coarse map of what is left to compare."""
    grid = inputs.grid
    pixel_m = grid.pixel_size_m or _ASSUMED_PIXEL_M
    step = max(grid.shape) / max(coarse.shape)
    dates = {"before": (inputs.before, views.before), "after": (inputs.after, views.after)}
    hidden: NDArray[np.bool_] = np.isnan(overviews["before"][0] + overviews["after"][0])
    for exclusion in inputs.exclusions:
        hidden |= (mask := _by_block(coarse, "Masking", exclusion.screen))
        for overview in overviews.values():
            overview[:, mask] = np.nan
        where = "lies outside" if exclusion.flag == "aoi" else "is masked by"
        notes.append(f"Of the map, {_share(mask)} {where} {exclusion.name}, and counts as not observed.")

    screening = inputs.options.screen_clouds and not inputs.options.masks
    for (image, view), other in zip(dates.values(), ("after", "before"), strict=True):
        for kind, parts in image.delivery.quality.items():
            view.screens.append(raster_screen(parts, kind))
            hidden |= (mask := _by_block(coarse, "Masking", view.screens[-1]))
            notes.append(f"{image.role}: its {kind} mask hides {_share(mask)} of the map as cloud, shadow or gap.")
        if screening and not image.delivery.quality:
            eight_bit = image.delivery.files[0].dtype == "uint8"
            if (cloud := find_cloud(overviews[image.role], overviews[other], eight_bit, pixel_m, step * pixel_m)).any():
                view.screens.append(_coarse_screen(cloud, coarse))
                hidden |= cloud
                notes.append(
                    f"{image.role}: {_share(cloud)} of the map looks like thick cloud, and is not observed. "
                    "If that is wrong, use --mask or --keep-clouds."
                )
    return ~hidden


def _by_block(grid: Grid, description: str, read: Callable[[Grid], NDArray[Any]]) -> NDArray[Any]:
    blocks = grid.blocks(256)
    whole = None
    parts = tracked(in_order(read, map(grid.crop, blocks)), description, len(blocks))
    for window, part in zip(blocks, parts, strict=True):
        whole = np.empty((*part.shape[:-2], *grid.shape), part.dtype) if whole is None else whole
        whole[..., *window] = part
    return np.asarray(whole)


def _coarse_screen(mask: NDArray[np.bool_], coarse: Grid) -> Screen:
    def hidden(grid: Grid) -> NDArray[np.bool_]:
        to_cells = ~coarse.transform @ grid.transform
        columns = (to_cells @ (np.arange(grid.width) + 0.5, 0))[0].astype(int)
        rows = (to_cells @ (0, np.arange(grid.height) + 0.5))[1].astype(int)
        return np.asarray(mask.take(rows, 0, mode="clip").take(columns, 1, mode="clip"))

    return hidden


def _sample_windows(grid: Grid, observed: NDArray[np.bool_]) -> list[Window]:
    """Seeded, on observed ground, and without overlap, so that each is evidence of its own."""
    side = 96 if grid.height * grid.width > 500**2 else 64 if grid.height * grid.width > 200**2 else 40
    rng = np.random.default_rng(0)
    cells = np.flatnonzero(observed if observed.any() else ~observed)
    places = np.transpose(np.unravel_index(rng.choice(cells, 20 * _WINDOWS), observed.shape)) + 0.5
    corners = (places * grid.shape / observed.shape // side).astype(int) * side
    chosen = list(dict.fromkeys(map(tuple, corners.tolist())))[:_WINDOWS]
    return [
        (slice(top, min(top + side, grid.height)), slice(left, min(left + side, grid.width)))
        for top, left in sorted(chosen)
    ]


def _measure_shift(views: Views, windows: list[Window]) -> Shift:
    grid = views.grid

    def read(window: Window) -> tuple[tuple[float, float], Values, Values]:
        part = grid.crop(window).padded(REACH)
        before, after = views.before.read(part), views.after.read(part)
        for screen in views.exclusions:
            after[:, screen(part)] = np.nan
        row, column = ((side.start + side.stop) / 2 for side in window)
        return (column, row), before, after

    # The dates share no detail finer than the coarser one's pixels.
    blur = float(np.clip(0.7 / min(views.before.mosaic.grid.pixels_per(grid)), 1, 4))
    return measure_shift(map(read, tracked(windows, "Measuring the shift", len(windows))), blur, max(grid.shape))


def _describe_shift(shift: Shift, grid: Grid) -> str:
    if not shift.agreeing:
        return f"The {shift.windows} windows compared give no consistent evidence of a shift, so nothing was moved."
    evidence = f"{shift.agreeing} of {shift.windows} windows agree"
    if not shift.moves:
        return f"The dates line up, so nothing was moved ({evidence})."
    right, down = (-each for each in shift.offset)
    sides = grid.pixel_sides_m
    metres = f" ({np.hypot(right * sides[0], down * sides[1]):.1f} m)" if sides else ""
    varying = f", varying smoothly by up to {shift.variation:.1f} px over the scene" if shift.field else ""
    return (
        f"before: moved {abs(right):.2f} px {'left' if right < 0 else 'right'} and {abs(down):.2f} px "
        f"{'up' if down < 0 else 'down'}{metres}{varying}, to line up with AFTER ({evidence})."
    )
