"""The `explain` command."""

from collections.abc import Callable
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from groundshift.classes import UNKNOWN
from groundshift.errors import GroundshiftError
from groundshift.evaluation.figures import draw_heat_sheet
from groundshift.evaluation.saliency import attention_maps, grad_cam
from groundshift.files import clear_for_writing
from groundshift.imagery.corrections import correct
from groundshift.imagery.inputs import Bands, Options, band_list, open_inputs
from groundshift.imagery.other_bands import model_band_indices
from groundshift.imagery.scale import working_scale
from groundshift.models.checkpoint import load_checkpoint
from groundshift.models.custom import ModelClass
from groundshift.models.inference import as_input, best_device
from groundshift.models.permission import allow_class
from groundshift.sources.opening import Address
from groundshift.terminal import say, tracked
from groundshift.tiling import TileGrid

MAX_PIXELS = 2048**2  # a sheet cannot show more
_MOST_CLASSES = 8


def explain(
    run: str | PathLike[str],
    before: Address,
    after: Address,
    output: str | PathLike[str],
    *,
    bands: Bands | None = None,
    aoi: str | PathLike[str] | None = None,
    model_class: ModelClass | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Draw where a model looked: a Grad-CAM sheet for each mapped class, and one of attention if it has any."""
    folder = Path(output)
    allow_class(model_class)
    network, card = load_checkpoint(Path(run))
    device = best_device()
    network.to(device)
    options = Options(
        band_list(bands) or card.chosen_bands,
        band_list(bands) or card.chosen_bands,
        None if aoi is None else fspath(aoi),
        radar=None if card.reads_radar else False,
    )
    with open_inputs(before, after, options) as inputs:
        scale = working_scale(inputs.grid, card.pixel_size_m)
        height, width = scale.grid.shape
        if height * width > MAX_PIXELS:
            raise GroundshiftError(
                f"The scene is {width}x{height} px, and a sheet shows up to {MAX_PIXELS:,} pixels. "
                "Choose the place to explain with --aoi."
            )
        pair = correct(inputs, card.look, all_bands=len(card.bands) > 3)
        others = model_band_indices(card.bands[3:], pair.others)
        say(*pair.corrections, *scale.corrections, *scale.warnings)
        if not (patch := pair.read(scale.grid)):
            raise GroundshiftError("No ground was observed on both dates. Choose another place.")
    clear_for_writing(folder, ["grad-cam-*.png", "attention.png"], overwrite)
    images = patch.for_model(others, card.unclipped)

    def over_tiles(description: str, compute: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> NDArray[Any]:
        grid = TileGrid(height, width, card.tile)
        dates = [as_input(torch.from_numpy(image)[None], device) for image in images]
        tiles = (
            compute(*(date[..., rows, columns] for date in dates)).detach().cpu().numpy()
            for rows, columns in tracked(grid.windows(), description, len(grid))
        )
        return grid.assemble(tiles) * patch.observed

    with torch.no_grad():
        probabilities = over_tiles("Mapping", lambda first, second: network(first, second)[0].softmax(0))
    mapped = np.where(patch.observed, probabilities.argmax(0), UNKNOWN).astype(np.uint8)
    values = _classes_to_explain(mapped, probabilities)
    heat = over_tiles("Grad-CAM", lambda first, second: grad_cam(network, first, second, values).flatten(0, 1))

    written = []
    for value, maps in zip(values, np.split(heat, len(values)), strict=True):
        absent = "" if (mapped == value).any() else " (not mapped here)"
        written.append(folder / f"grad-cam-{value}.png")
        title = f"{card.architecture}: Grad-CAM for “{card.classes[value]}”{absent}"
        layers = dict(zip(network.explained_layers(), maps, strict=True))
        draw_heat_sheet(written[-1], title, patch.before, patch.after, mapped, card.classes, layers)
    if network.attention_layers():
        maps = over_tiles("Attention", lambda first, second: attention_maps(network, first, second))
        written.append(folder / "attention.png")
        title = f"{card.architecture}: the attention that pixels draw, stage by stage (log scale)"
        layers = dict(zip(network.attention_layers(), np.log1p(maps), strict=True))
        draw_heat_sheet(written[-1], title, patch.before, patch.after, mapped, card.classes, layers)
    return written


def _classes_to_explain(mapped: NDArray[np.uint8], probabilities: NDArray[Any]) -> list[int]:
    """The largest classes on the map or, where it shows no change, the one that came closest."""
    pixels = np.bincount(mapped.ravel(), minlength=UNKNOWN + 1)[1:UNKNOWN]
    present = [int(index) + 1 for index in np.argsort(-pixels) if pixels[index]]
    if len(present) > _MOST_CLASSES:
        say(f"Explaining the largest {_MOST_CLASSES} of the {len(present)} mapped classes.")
    return sorted(present[:_MOST_CLASSES]) or [int(probabilities[1:].sum((1, 2)).argmax()) + 1]
