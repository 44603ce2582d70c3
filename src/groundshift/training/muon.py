"""The Muon optimiser (Jordan et al. 2024). PyTorch's takes no convolutions, and timm's always works in bf16."""

from collections import defaultdict
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor, nn

from groundshift.models.precision import has_bf16

# The published values.
_MOMENTUM = 0.95
_ITERATIONS, _COEFFICIENTS = 5, [(3.4445, -4.7750, 2.0315)]
_UPDATE_RMS = 0.2  # about AdamW's, so that both take the same learning rate (Liu et al. 2025)
_FEWEST_CHANNELS = 4  # a judgement: it leaves out colour inputs, depthwise kernels and a binary classifier


class Muon(torch.optim.AdamW):
    """Weight matrices move along their orthogonalised momentum. All other parameters are left to AdamW."""

    def __init__(self, groups: list[dict[str, Any]], network: nn.Module) -> None:
        super().__init__(groups, fused=True)
        self._matrices = {
            weight
            for layer in network.modules()
            for name, weight in layer.named_parameters(recurse=False)
            if not isinstance(layer, nn.Embedding | nn.LayerNorm | nn.RMSNorm) and not name.endswith("bias")
            if weight.ndim > 1 and min(weight.shape[:2]) >= _FEWEST_CHANNELS
        }

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)  # small matrices cost far less in a batch
            for weight in group["params"]:
                if weight.grad is not None and weight in self._matrices:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                updates = _orthogonalised([self._nesterov(weight, weight.grad) for weight in weights])
                for weight, update in zip(weights, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])
                    weight.grad = None  # so that AdamW passes it by
        return super().step(closure)

    def _nesterov(self, weight: Tensor, gradient: Tensor) -> Tensor:
        if not (state := self.state[weight]):
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}  # AdamW loads none without a step
        return gradient.lerp_(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def _orthogonalised(updates: list[Tensor]) -> Tensor:
    """Each by itself, and all of one shape. A kernel counts as a matrix with a row for each output channel."""
    channels_last = torch.stack([update.movedim(1, -1) for update in updates])  # as the kernels lie in memory
    matrices = channels_last.flatten(2)
    dtype = torch.bfloat16 if has_bf16(matrices.device) else torch.float32
    orthogonal = zeropower_via_newtonschulz(matrices, _ITERATIONS, _COEFFICIENTS, dtype=dtype)
    return orthogonal.mul_(_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5).reshape(channels_last.shape).movedim(-1, 2)
