"""What a network costs to store and to run."""

import time
from collections.abc import Callable
from statistics import median

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from groundshift.models.inference import predict_tiles
from groundshift.models.lora import fold_weights
from groundshift.models.network import Network

COUNTED_SIDE = 256  # px, the size that papers count operations at


@torch.no_grad()
def multiply_adds(compute: Callable[[], object]) -> int:
    # The counter does not see inside a fused attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        compute()
    return int(counter.get_total_flops()) // 2


@torch.no_grad()
def measure_cost(network: Network, tile: int) -> dict[str, float]:
    """It folds LoRA into the network's weights, as `detect` does, so that its product is not a cost per image."""
    sizes = [(parameter.numel(), parameter.requires_grad) for parameter in network.parameters()]
    fold_weights(network)
    image = torch.rand(1, network.bands, COUNTED_SIDE, COUNTED_SIDE, device=next(network.parameters()).device)
    operations = multiply_adds(lambda: network(image, image))

    before, after = torch.rand(2, network.bands, tile, tile).numpy()
    seconds = []
    for _ in range(4):
        began = time.perf_counter()
        predict_tiles(network, [(before, after)])
        seconds.append(time.perf_counter() - began)
    return {
        "parameters": sum(size for size, _ in sizes),
        "trainable_parameters": sum(size for size, is_trained in sizes if is_trained),
        "multiply_adds": operations,
        "megapixels_per_second": round(tile**2 / 1e6 / median(seconds[1:]), 4),  # the first pass warms up
    }
