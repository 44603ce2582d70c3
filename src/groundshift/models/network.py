"""The contract that every network keeps."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from groundshift.models.layers import Normalise, resize


class Network(nn.Module):
    """Maps two batches `(B, bands, H, W)`, scaled 0 to 1, to logits `(B, K, H, W)` at any size.

    A subclass is built as `cls(classes, settings, pretrained)` and implements `logits` and `explained_layers`.
    """

    Settings: ClassVar[type[Any]]  # a frozen dataclass: the recipe's [network] table
    size_multiple: int = 32
    is_exportable: ClassVar[bool] = True  # to ONNX, at any size
    memory_format: ClassVar[torch.memory_format] = torch.channels_last  # the faster one for convolutions
    ablations: ClassVar[tuple[tuple[str, dict[str, Any]], ...]] = ()  # each row's name and switches

    def __init__(self, classes: int, settings: Any, pretrained: bool) -> None:
        super().__init__()
        self.settings = settings
        self.bands: int = getattr(settings, "bands", 3)  # of each date. Any beyond red, green and blue follow those
        # For distillation: a layer that returns the encoder's deepest features, `(2B, C, h, w)`, BEFORE's first.
        self.encoder_tap: nn.Module | None = None

    def logits(self, before: Tensor, after: Tensor) -> Tensor:
        """For sizes that are a multiple of `size_multiple`. The result may be coarser than the input."""
        raise NotImplementedError

    def explained_layers(self) -> dict[str, nn.Module]:
        """Layers for Grad-CAM, by title. Each runs once and returns `(B, C, h, w)`."""
        raise NotImplementedError

    def attention_layers(self) -> dict[str, nn.Module]:
        """Layers, in the order that they run, whose `heat` method maps their inputs to `(B, h, w)`."""
        return {}

    def rate_limits(self) -> dict[nn.Parameter, float]:
        """A ceiling on the learning rate, for each parameter that needs one."""
        return {}

    def place(self, device: torch.device) -> None:
        self.to(device, memory_format=self.memory_format)  # type: ignore[call-overload]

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
