"""Low-rank adaptation of frozen linear layers (Hu et al. 2022)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize


class LoRA(nn.Module):
    """A low-rank update of a frozen weight, zero at the start."""

    def __init__(self, outputs: int, inputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5))
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.up @ self.down


class _LowRankLinear(nn.Linear):
    """It applies the update to its input. Through the summed weight, a step would need that weight's full gradient."""

    def forward(self, input: Tensor) -> Tensor:
        if not parametrize.is_parametrized(self):
            return super().forward(input)
        parts: Any = self.get_submodule("parametrizations.weight")
        rows = input.flatten(0, -2)
        output = F.linear(rows, parts.original, self.bias)
        output.addmm_(F.linear(rows, parts[0].down), parts[0].up.T.to(output.dtype))
        return output.view(*input.shape[:-1], self.out_features)


def add_lora(block: nn.Module, rank: int) -> None:
    """A layer's `weight` includes the update, since some of timm's blocks read it and never call the layer."""
    for layer in [layer for layer in block.modules() if isinstance(layer, nn.Linear)]:
        layer.__class__ = _LowRankLinear
        parametrize.register_parametrization(layer, "weight", LoRA(layer.out_features, layer.in_features, rank))


def fold_weights(network: nn.Module) -> None:
    """Replace each computed weight, such as LoRA's, by its value. The network then runs as if it never had them."""
    for layer in [layer for layer in network.modules() if parametrize.is_parametrized(layer)]:
        for name in [*layer.parametrizations]:  # type: ignore[misc]
            parametrize.remove_parametrizations(layer, str(name))
