"""Running a network on the best device, at the precision that the device is fast in."""

import numpy as np
import torch
from numpy.typing import NDArray

from groundshift.models.network import Network
from groundshift.tiling import Probabilities, TileGrid


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def has_bf16(device: torch.device) -> bool:
    """True only for hardware support: emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def as_input(images: torch.Tensor, device: torch.device) -> torch.Tensor:
    """8-bit images to what a network takes; float images are taken to be 0 to 1 already."""
    return images.to(device) / 255 if images.dtype == torch.uint8 else images.to(device)


@torch.no_grad()
def predict_tile(network: Network, before: torch.Tensor, after: torch.Tensor) -> Probabilities:
    device = next(network.parameters()).device
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device)):
        logits = network(as_input(before[None], device), as_input(after[None], device))
    probabilities: Probabilities = logits[0].softmax(0).cpu().numpy()
    return probabilities


def predict_classes(network: Network, before: torch.Tensor, after: torch.Tensor, tile: int) -> NDArray[np.uint8]:
    """The class map of one `(3, H, W)` pair, tiled exactly as `detect` tiles a scene."""
    height, width = before.shape[-2:]
    grid = TileGrid(height, width, tile)
    tiles = (
        predict_tile(network, before[:, rows, columns], after[:, rows, columns]) for rows, columns in grid.windows()
    )
    return np.asarray(grid.assemble(tiles).argmax(0), np.uint8)
