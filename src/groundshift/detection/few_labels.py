"""The detector that applies what was learned from polygons. Statistics of the scene are fitted anew."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from groundshift.detection.detector import TORCH_THREADS, Needs, Scene
from groundshift.detection.evidence import SAMPLE_TILES, Evidence, fit_evidence
from groundshift.detection.features import DISTANCE_QUARTERS, as_dates, distance_maps, feature_distances
from groundshift.errors import GroundshiftError, describe_invalid
from groundshift.imagery.grid import Grid
from groundshift.imagery.pair import Patch
from groundshift.models.card import model_fingerprint, read_card
from groundshift.models.checkpoint import load_weights
from groundshift.models.few_label import FewLabel, FewLabelSettings
from groundshift.models.inference import best_device, fast_precision
from groundshift.tiling import Probabilities


@dataclass(frozen=True)
class Reader:
    """Turns a patch of one scene into the head's inputs."""

    network: FewLabel
    evidence: Evidence

    @classmethod
    def fit(cls, network: FewLabel, scene: Scene) -> "Reader":
        patches, wanted = scene.sample(SAMPLE_TILES), network.settings.bands
        if wanted not in (3, found := scene.bands):
            raise GroundshiftError(
                f"The model learned from {wanted} bands, and these images share {found}. "
                "Give images from the same sensor, or learn anew with --labels alone."
            )
        own = wanted - 2 * scene.pair.views.after.grey
        network.to(best_device())
        return cls(
            network, fit_evidence(patches, own, partial(feature_distances, network.vit), scene.grid.pixel_size_m)
        )

    @torch.no_grad()
    def __call__(self, patch: Patch) -> tuple[list[Tensor], Tensor]:
        """The feature maps, and the margin of the map that needs no labels."""
        network, irmad = self.network, self.evidence.irmad
        dates, bands = as_dates(patch, network), irmad.standardise(patch)
        magnitude = irmad.magnitude(bands)
        with fast_precision(dates.device):
            early, middle, last = network.vit(dates, (*DISTANCE_QUARTERS, 4))
            margin = self.evidence.margin(magnitude, distance_maps([early, middle], network.vit.stride, patch))
            before, after = np.concatenate([bands[:, :1]] * (network.settings.bands - len(bands[0])) + [bands], 1)
            strength = np.stack([np.log(magnitude + 0.5), margin.clip(-4, 4)])
            spectral = np.concatenate([before, after, after - before, np.abs(after - before), strength])
            maps = network.features(dates, [last, middle], torch.from_numpy(spectral).to(dates.device))
        return maps, torch.from_numpy(margin).to(dates.device)


def load_few_label(folder: Path) -> FewLabel:
    card = read_card(folder)
    try:
        settings = TypeAdapter(FewLabelSettings).validate_python(card.settings)
    except ValidationError as error:
        raise GroundshiftError(f"{folder} is damaged ({describe_invalid(error)}). Copy the model again.") from error
    network = FewLabel(len(card.classes), settings, pretrained=False)
    load_weights(network, folder)
    return network


class FewLabelDetector:
    threads = TORCH_THREADS

    def __init__(self, folder: Path, reader: Reader | None = None) -> None:
        self._folder, self._card, self._reader = folder, read_card(folder), reader
        self.classes = self._card.classes
        self.warnings: list[str] = []

    def describe(self) -> dict[str, Any]:
        return {"method": "model", "architecture": self._card.architecture, "sha256": model_fingerprint(self._folder)}

    def needs(self, grid: Grid) -> Needs:
        card = self._card
        return Needs(card.tile, card.look, all_bands=len(card.bands) > 3, pixel_size_m=card.pixel_size_m)

    def fit(self, scene: Scene) -> dict[str, Any]:
        self._reader = self._reader or Reader.fit(load_few_label(self._folder), scene)
        return {}

    @torch.no_grad()
    def __call__(self, patch: Patch) -> Probabilities:
        assert self._reader
        probabilities: Probabilities = self._reader.network(*self._reader(patch)).softmax(0).cpu().numpy()
        return probabilities
