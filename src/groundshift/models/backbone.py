"""A frozen timm backbone with LoRA and adapters, which returns feature maps from four depths."""

from collections.abc import Callable
from typing import Any

import torch
from timm.models import ConvNeXt
from torch import Tensor, nn

from groundshift.errors import GroundshiftError
from groundshift.models.feature_maps import blocks_at, feature_maps, is_vit
from groundshift.models.layers import Normalise
from groundshift.models.lora import LoRA, add_lora
from groundshift.models.precision import has_bf16
from groundshift.models.pretrained import create_model

_SHORT_SEQUENCE = 400  # tokens
# Chosen on CLCD's validation split. The activations between DINOv2's blocks are about 0.02 in size, and at a rate
# of 1e-3 the adapters soon learn a constant that drowns them.
_MAX_LORA_RATE, _MAX_ADAPTER_RATE = 3e-4, 2e-5


class Adapter(nn.Module):
    """A residual bottleneck after a block, zero at the start."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.down = nn.Linear(channels, width)
        self.up = nn.Linear(width, channels)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, features: Tensor) -> Tensor:
        if features.ndim == 3:  # a ViT's (B, N, C)
            return features + self._update(features)
        return features + self._update(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    def _update(self, features: Tensor) -> Tensor:
        update: Tensor = self.up(nn.functional.gelu(self.down(features)))
        return update


def _apply_adapter(block: Any, inputs: object, output: Tensor) -> Tensor:
    adapter: Callable[[Tensor], Tensor] = block.adapter
    return adapter(output)


class Backbone(nn.Module):
    """Returns four feature maps: a ViT's blocks at each quarter of its depth, or ConvNeXt's stages."""

    def __init__(
        self,
        source: str,
        pretrained: bool,
        lora_rank: int,
        adapter_width: int,
        vit_stride: int,
        frozen_share: float = 0,
    ) -> None:
        super().__init__()
        self.vit_stride = vit_stride
        self.model, self.name = create_model(source, pretrained)
        self.normalise = Normalise(self.model.pretrained_cfg["mean"], self.model.pretrained_cfg["std"])
        self.is_vit = is_vit(self.model)
        if not self.is_vit and not isinstance(self.model, ConvNeXt):
            raise GroundshiftError(f"{self.name} is neither a ViT nor a ConvNeXt. Choose a backbone that is.")
        model: Any = self.model
        if self.is_vit:
            self.taps = blocks_at(model, (1, 2, 3, 4))
            self.channels = [model.embed_dim] * 4
            blocks = [(block, model.embed_dim) for block in model.blocks]
        else:
            self.taps = [0, 1, 2, 3]
            self.channels = [stage["num_chs"] for stage in model.feature_info]
            stages = zip(model.stages, self.channels, strict=True)
            blocks = [(block, channels) for stage, channels in stages for block in stage.blocks]

        model.requires_grad_(False)
        for block, channels in blocks[round(frozen_share * len(blocks)) :]:
            if lora_rank:
                add_lora(block, lora_rank)
            if adapter_width:
                block.adapter = Adapter(channels, adapter_width)
                block.register_forward_hook(_apply_adapter)

    def rate_limits(self) -> dict[nn.Parameter, float]:
        limits = {LoRA: _MAX_LORA_RATE, Adapter: _MAX_ADAPTER_RATE}
        parts = [part for part in self.modules() if isinstance(part, LoRA | Adapter)]
        return {parameter: limits[type(part)] for part in parts for parameter in part.parameters()}

    def forward(self, image: Tensor) -> list[Tensor]:
        image = self.normalise(image)
        if self.is_vit:
            # One patch per `vit_stride` px whatever the patch size, so the grid lines up with CNN strides.
            rows, columns = (side // self.vit_stride for side in image.shape[-2:])
            patch_height, patch_width = self.model.patch_embed.patch_size
            size = (rows * patch_height, columns * patch_width)
            image = nn.functional.interpolate(image, size, mode="bilinear", antialias=True)
            # On a CPU, the fused kernel's backward pass is the slower one for short sequences.
            plain = self.training and image.device.type == "cpu" and rows * columns <= _SHORT_SEQUENCE
            for block in self.model.blocks:
                block.attn.fused_attn = not plain
        return feature_maps(self.model, image, self.taps)


def round_frozen_weights(network: nn.Module, device: torch.device) -> None:
    """Convert a backbone's frozen linear layers to bf16 once, where autocast would convert them at every step."""
    backbones = [part for part in network.children() if isinstance(part, Backbone) and has_bf16(device)]
    for layer in (layer for backbone in backbones for layer in backbone.modules() if isinstance(layer, nn.Linear)):
        for parameter in layer.parameters():
            if not parameter.requires_grad:
                parameter.data = parameter.data.bfloat16()
