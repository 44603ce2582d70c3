"""The contract that every network keeps."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Network(nn.Module):
    """Maps two RGB batches `(B, 3, H, W)`, scaled 0 to 1, to logits `(B, K, H, W)` at any size.

    A subclass is built as `cls(classes, settings, pretrained)` and implements `logits`.
    """

    Settings: ClassVar[type[Any]]  # a frozen dataclass: the recipe's [network] table
    size_multiple: ClassVar[int] = 32

    def __init__(self, classes: int, settings: Any, pretrained: bool) -> None:
        super().__init__()
        self.settings = settings

    def logits(self, before: Tensor, after: Tensor) -> Tensor:
        """For sizes that are a multiple of `size_multiple`. The result may be coarser than the input."""
        raise NotImplementedError

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        height, width = before.shape[-2:]
        padding = (0, -width % self.size_multiple, 0, -height % self.size_multiple)
        before, after = (
            F.pad(image, padding, mode="replicate").contiguous(memory_format=torch.channels_last)
            for image in (before, after)
        )
        logits = resize(self.logits(before, after).float().contiguous(), before.shape[-2:])
        return logits[..., :height, :width]

    def normalisation(self) -> dict[str, dict[str, list[float]]]:
        """The mean and deviation that each part applies to its input, for the checkpoint's description."""
        return {
            name: {"mean": part.mean.flatten().tolist(), "std": part.std.flatten().tolist()}
            for name, part in self.named_modules()
            if isinstance(part, Normalise)
        }


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float] = (0.5,) * 3, std: Sequence[float] = (0.5,) * 3) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        return (image - self.mean) / self.std


def resize(features: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(features.shape[-2:]) == tuple(size):
        return features
    return F.interpolate(features, size=tuple(size), mode="bilinear")


def conv_norm_act(
    inputs: int, outputs: int, kernel: int = 3, activation: type[nn.Module] = nn.GELU, groups: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )
