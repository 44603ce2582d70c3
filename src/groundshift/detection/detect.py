"""The `detect` command."""

from collections.abc import Sequence
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import rasterio

import groundshift
from groundshift.detection.detector import map_scene
from groundshift.detection.trained import TrainedDetector
from groundshift.files import claimed, fingerprint
from groundshift.imagery.pair import Pair, open_pair
from groundshift.models.checkpoint import CARD_NAME, WEIGHTS_NAME, ModelCard, read_card
from groundshift.results.folder import finished_result, write_result
from groundshift.results.result import Result
from groundshift.terminal import say


def detect(
    before: str | PathLike[str],
    after: str | PathLike[str],
    output: str | PathLike[str],
    *,
    model: str | PathLike[str],
    bands: Sequence[int] | None = None,
    overwrite: bool = False,
) -> Result:
    """Map what changed between two images on one grid, and write the result to the folder `output`.

    `bands` are the numbers of red, green and blue, counted from 1.
    """
    folder, model = Path(output), Path(model)
    card = read_card(model)
    with open_pair(Path(before), Path(after), bands) as pair, claimed(folder):
        request = _describe_request(pair, model, card)
        warnings = _warnings(card, pair.grid.pixel_size_m)
        for line in (*pair.corrections, *warnings):
            say(line)
        if not overwrite and (result := finished_result(folder, request)):
            say(f"{folder} already holds this result.")
            return result
        detector = TrainedDetector(model)
        provenance = request | {
            "corrections": pair.corrections,
            "warnings": warnings,
            "versions": {
                "groundshift": groundshift.__version__,
                "gdal": rasterio.__gdal_version__,
                **{package: version(package) for package in ("torch", "timm", "rasterio")},
            },
        }
        return write_result(folder, pair.grid, detector.classes, map_scene(pair, detector), provenance)


def _warnings(card: ModelCard, pixel_size_m: float | None) -> list[str]:
    warnings = []
    if card.collapsed:
        warnings.append(
            'This model has collapsed: it answered "unchanged" nearly everywhere in validation. '
            "Its map is no evidence that nothing changed."
        )
    if card.pixel_size_m and pixel_size_m and not 2 / 3 < pixel_size_m / card.pixel_size_m < 3 / 2:
        warnings.append(
            f"The model learned from {card.pixel_size_m:g} m pixels, and these are {pixel_size_m:g} m. "
            "Resample both images to its size for a better map."
        )
    return warnings


def _describe_request(pair: Pair, model: Path, card: ModelCard) -> dict[str, Any]:
    """Names and hashes, never folders: a summary is passed on to other people."""
    return {
        "inputs": {
            date: {"name": source.path.name, "sha256": fingerprint(source.files), "bands": source.bands}
            for date, source in pair.sources.items()
        },
        "settings": {
            "model": {
                "architecture": card.architecture,
                "network": card.settings,
                "sha256": fingerprint([model / CARD_NAME, model / WEIGHTS_NAME]),
            },
            "tile": card.tile,
        },
    }
