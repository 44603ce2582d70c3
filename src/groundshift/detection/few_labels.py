"""The detector that applies what was learned from polygons. Statistics of the scene are fitted anew."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from groundshift.detection.detector import TORCH_THREADS, Scene
from groundshift.detection.evidence import SAMPLE_TILES, Evidence, fit_evidence
from groundshift.detection.features import DISTANCE_QUARTERS, as_dates, distance_maps
from groundshift.detection.memory import FeatureMemory
from groundshift.detection.saved import SavedModel
from groundshift.errors import GroundshiftError
from groundshift.imagery.mosaic import Values
from groundshift.imagery.pair import Patch
from groundshift.models.card import read_card
from groundshift.models.checkpoint import load_weights
from groundshift.models.few_label import FewLabel, FewLabelSettings
from groundshift.models.inference import best_device, fast_precision
from groundshift.settings import validated
from groundshift.tiling import Probabilities


@dataclass(frozen=True)
class Reader:
    """Turns a patch of one scene into the head's inputs."""

    network: FewLabel
    evidence: Evidence
    memory: FeatureMemory

    @classmethod
    def fit(cls, network: FewLabel, scene: Scene) -> "Reader":
        patches, wanted = scene.sample(SAMPLE_TILES), network.settings.bands
        if wanted not in (3, found := scene.bands):
            raise GroundshiftError(
                f"The model learned from {wanted} bands, and these images share {found}. "
                "Give images from the same sensor, or learn anew with --labels alone."
            )
        network.to(best_device())

        def distances(patch: Patch) -> list[Values]:
            return distance_maps(_vit_levels(network, scene.memory, patch)[:2], network.vit.stride, patch)

        own = wanted - 2 * scene.pair.views.after.grey
        return cls(network, fit_evidence(patches, own, distances, scene.grid.pixel_size_m), scene.memory)

    @torch.no_grad()
    def __call__(self, patch: Patch) -> tuple[list[Tensor], Tensor]:
        """The feature maps, and the margin of the map that needs no labels."""
        network, irmad = self.network, self.evidence.irmad
        dates, bands = as_dates(patch, network), irmad.standardise(patch)
        magnitude = irmad.magnitude(bands)
        early, middle, last = _vit_levels(network, self.memory, patch)
        with fast_precision(dates.device):
            margin = self.evidence.margin(magnitude, distance_maps([early, middle], network.vit.stride, patch))
            before, after = np.concatenate([bands[:, :1]] * (network.settings.bands - len(bands[0])) + [bands], 1)
            strength = np.stack([np.log(magnitude + 0.5), margin.clip(-4, 4)])
            spectral = np.concatenate([before, after, after - before, np.abs(after - before), strength])
            maps = network.features(dates, [last, middle], torch.from_numpy(spectral).to(dates.device))
        return maps, torch.from_numpy(margin).to(dates.device)


@torch.no_grad()
def _vit_levels(network: FewLabel, memory: FeatureMemory, patch: Patch) -> list[Tensor]:
    with fast_precision(best_device()):
        return memory.recall(patch, lambda: network.vit(as_dates(patch, network), (*DISTANCE_QUARTERS, 4)))


def load_few_label(folder: Path) -> FewLabel:
    card = read_card(folder)
    settings = validated(FewLabelSettings, card.settings, f"{folder} is damaged", "Copy the model again.")
    network = FewLabel(len(card.classes), settings, pretrained=False)
    load_weights(network, folder)
    return network


class FewLabelDetector(SavedModel):
    threads = TORCH_THREADS

    def __init__(self, folder: Path, reader: Reader | None = None) -> None:
        super().__init__(folder)
        self._reader = reader

    def fit(self, scene: Scene) -> dict[str, Any]:
        self._reader = self._reader or Reader.fit(load_few_label(self._folder), scene)
        return {}

    @torch.no_grad()
    def __call__(self, patch: Patch) -> Probabilities:
        assert self._reader
        probabilities: Probabilities = self._reader.network(*self._reader(patch)).softmax(0).cpu().numpy()
        return probabilities
