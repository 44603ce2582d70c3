"""Running a network on the best device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from groundshift.models.network import Network
from groundshift.models.precision import fast_precision
from groundshift.tiling import Probabilities


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def as_input(images: torch.Tensor, device: torch.device) -> torch.Tensor:
    """8-bit images to what a network takes; float images are taken to be 0 to 1 already."""
    return images.to(device) / 255 if images.dtype == torch.uint8 else images.to(device)


def ready(network: Network) -> Network:
    network.eval().place(best_device())
    return network


@torch.no_grad()
def predict_tiles(network: Network, pairs: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> list[Probabilities]:
    """Pairs of one size go through the network as one batch."""
    device = next(network.parameters()).device
    answers: dict[int, Probabilities] = {}
    for shape in {before.shape for before, _ in pairs}:
        numbers = [number for number, (before, _) in enumerate(pairs) if before.shape == shape]
        batch = as_input(torch.from_numpy(np.array([pairs[number] for number in numbers])), device)
        with fast_precision(device):
            answers.update(zip(numbers, network(*batch.unbind(1)).softmax(1).cpu().numpy(), strict=True))
    return [answers[number] for number in range(len(pairs))]
