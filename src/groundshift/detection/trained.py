"""The detector that applies a trained network."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from groundshift.files import fingerprint
from groundshift.imagery.pair import Patch
from groundshift.models.checkpoint import CARD_NAME, WEIGHTS_NAME, load_checkpoint, read_card
from groundshift.models.inference import best_device, predict_tile
from groundshift.models.network import Network
from groundshift.tiling import Probabilities


class TrainedDetector:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._card = card = read_card(folder)
        self.classes, self.tile, self.look, self.pixel_size_m = (
            card.classes,
            card.tile,
            card.look,
            card.pixel_size_m,
        )
        self.warnings: list[str] = []
        if card.collapsed:
            self.warnings.append(
                'This model has collapsed: it answered "unchanged" nearly everywhere in validation. '
                "Its map is no evidence that nothing changed."
            )

    def describe(self) -> dict[str, Any]:
        return {
            "architecture": self._card.architecture,
            "network": self._card.settings,
            "sha256": fingerprint([self._folder / CARD_NAME, self._folder / WEIGHTS_NAME]),
        }

    @cached_property
    def _network(self) -> Network:
        return load_checkpoint(self._folder)[0].to(best_device())

    def __call__(self, patch: Patch) -> Probabilities:
        return predict_tile(self._network, torch.from_numpy(patch.before), torch.from_numpy(patch.after))
