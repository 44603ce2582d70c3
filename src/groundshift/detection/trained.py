"""The detector that applies a trained network."""

from pathlib import Path

import torch

from groundshift.imagery.pair import Patch
from groundshift.models.checkpoint import load_checkpoint
from groundshift.models.inference import best_device, predict_tile
from groundshift.tiling import Probabilities


class TrainedDetector:
    def __init__(self, folder: Path) -> None:
        network, self.card = load_checkpoint(folder)
        self._network = network.to(best_device())
        self.classes, self.tile = self.card.classes, self.card.tile

    def __call__(self, patch: Patch) -> Probabilities:
        return predict_tile(self._network, torch.from_numpy(patch.before), torch.from_numpy(patch.after))
