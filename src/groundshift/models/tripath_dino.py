"""Tri-path DINO (arXiv 2603.01498). Equation numbers are the paper's; docs/tripath-dino.md has our readings."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from groundshift.errors import GroundshiftError
from groundshift.models.backbone import Backbone
from groundshift.models.feature_maps import feature_maps
from groundshift.models.layers import ChannelGate, Normalise, attend, conv_norm_act, resize, shrunk
from groundshift.models.network import Network
from groundshift.models.pretrained import create_model

# Our detail path would hide what the switches do, and at stride 32 one of MLHA's kernels covers a whole crop.
_AS_IN_THE_PAPER = {"detail": False, "vit_stride": 16}


@dataclass(frozen=True)
class TriPathSettings:
    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    third_path: bool = True
    mlha: bool = True
    detail: bool = True
    detail_backbone: str = "resnet18.a1_in1k"
    detail_shrink: Literal[1, 2] = 1  # the detail path sees the images this many times smaller
    width: Annotated[int, Field(ge=16, le=1024, multiple_of=16)] = 96
    vit_stride: Literal[8, 16, 24, 32] = 32
    lora_rank: Annotated[int, Field(ge=0, le=256)] = 8
    adapter_width: Annotated[int, Field(ge=0, le=1024)] = 32
    frozen_share: Annotated[float, Field(ge=0, le=1)] = 0  # of the first blocks, which get no LoRA or adapter


class DifferenceExtractor(nn.Module):
    """Eq. 1. The difference keeps its sign: only this path can tell what appeared from what vanished."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ft1 = nn.Sequential(conv_norm_act(2 * width, width), nn.Conv2d(width, width, 1))
        self.ft2 = nn.Sequential(conv_norm_act(2 * width, width), nn.Conv2d(width, width, 1))

    def forward(self, s1: Tensor, s2: Tensor) -> Tensor:
        f_cnn: Tensor = self.ft2(torch.cat([s1 - s2, self.ft1(torch.cat([s1, s2], 1))], 1))
        return f_cnn


class MainPath(nn.Module):
    """Eq. 1 on each tap, merged on the finest tap's grid."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.extractors = nn.ModuleList(DifferenceExtractor(width) for _ in range(4))
        self.merge = conv_norm_act(4 * width, width, 1)

    def forward(self, before: list[Tensor], after: list[Tensor]) -> Tensor:
        levels = [extract(s1, s2) for extract, s1, s2 in zip(self.extractors, before, after, strict=True)]
        f_cnn: Tensor = self.merge(torch.cat([resize(level, levels[0].shape[-2:]) for level in levels], 1))
        return f_cnn


class ThirdPath(nn.Module):
    """Eqs. 2-5: attention whose query, key and value are taps 2, 3 and 4, summed over the dates."""

    def __init__(self, width: int, heads: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.projections = nn.ModuleList(nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width)) for _ in range(3))
        self.output = nn.Conv2d(width, width, 1)

    def forward(self, before: list[Tensor], after: list[Tensor]) -> Tensor:
        size = before[2].shape[-2:]  # a ViT's own grid, or ConvNeXt's stride 16
        summed = [resize(c + d, size).flatten(2).mT for c, d in zip(before[1:], after[1:], strict=True)]  # (B, N, C)
        query, key, value = (project(tap) for project, tap in zip(self.projections, summed, strict=True))
        f_tr: Tensor = self.output(attend(query, key, value, self.heads).mT.unflatten(2, size))
        return f_tr


class MLHA(nn.Module):
    """Multi-level hybrid attention, eqs. 6-10."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = channels // 4
        self.branches = nn.ModuleList(conv_norm_act(channels, narrow, kernel) for kernel in (3, 5, 7))
        self.gate = conv_norm_act(3 * narrow, channels, 1, nn.Sigmoid)
        self.refine = conv_norm_act(channels, channels)
        self.channel = ChannelGate(channels, narrow)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)
        self.local = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)

    def forward(self, f_fuse: Tensor) -> Tensor:
        f_concat = torch.cat([branch(f_fuse) for branch in self.branches], 1)  # eqs. 6, 7
        y = f_fuse + self.refine(f_fuse * self.gate(f_concat))  # eqs. 8, 9
        spatial = self.spatial(torch.cat([y.mean(1, keepdim=True), y.amax(1, keepdim=True)], 1))
        out: Tensor = y + y * self.channel(y) + y * spatial.sigmoid() + self.local(y)  # eq. 10
        return out


class DetailPath(nn.Module):
    """Not in the paper: a small siamese CNN that restores the outlines which a ViT's patches lose."""

    def __init__(self, source: str, pretrained: bool, width: int) -> None:
        super().__init__()
        try:
            self.encoder, self.name = create_model(source, pretrained)
        except GroundshiftError as error:
            raise GroundshiftError(f"The detail path (`detail` and `detail_backbone` in a recipe): {error}") from error
        levels = getattr(self.encoder, "feature_info", [])[:4]
        if [level["reduction"] for level in levels] != [2, 4, 8, 16]:
            raise GroundshiftError(f"{self.name} has no features at strides 2 to 16. Use a CNN such as resnet18.")
        self.encoder.prune_intermediate_layers([0, 1, 2, 3], prune_norm=True)
        self.normalise = Normalise(self.encoder.pretrained_cfg["mean"], self.encoder.pretrained_cfg["std"])
        widths = [width, width * 2 // 3, width // 3, width // 6]  # coarse to fine
        self.outputs = widths[-1]
        self.compare = nn.ModuleList(
            conv_norm_act(3 * level["num_chs"], outputs, 1) for level, outputs in zip(levels[::-1], widths, strict=True)
        )
        self.reduce = nn.ModuleList(
            nn.Conv2d(inputs, outputs, 1) for inputs, outputs in zip([width, *widths], widths, strict=False)
        )
        self.refine = nn.ModuleList(conv_norm_act(outputs, outputs) for outputs in widths)

    def forward(self, dates: Tensor, features: Tensor) -> Tensor:
        levels = feature_maps(self.encoder, self.normalise(dates), range(4))
        for level, compare, reduce, refine in zip(levels[::-1], self.compare, self.reduce, self.refine, strict=True):
            before, after = level.chunk(2)
            detail = compare(torch.cat([before, after, (before - after).abs()], 1))
            if detail.shape[-1] < features.shape[-1]:  # ConvNeXt's features start out finer
                detail = resize(detail, features.shape[-2:])
            features = refine(resize(reduce(features), detail.shape[-2:]) + detail)
        return features


class TriPathDino(Network):
    Settings = TriPathSettings
    ablations = (
        ("neither", _AS_IN_THE_PAPER | {"third_path": False, "mlha": False}),
        ("MLHA only", _AS_IN_THE_PAPER | {"third_path": False, "mlha": True}),
        ("third path only", _AS_IN_THE_PAPER | {"third_path": True, "mlha": False}),
        ("both", _AS_IN_THE_PAPER | {"third_path": True, "mlha": True}),
    )

    def __init__(self, classes: int, settings: TriPathSettings, pretrained: bool) -> None:
        super().__init__(classes, settings, pretrained)
        width = settings.width
        fused = 2 * width if settings.third_path else width
        self.backbone = Backbone(
            settings.backbone,
            pretrained,
            settings.lora_rank,
            settings.adapter_width,
            settings.vit_stride,
            settings.frozen_share,
        )
        self.encoder_tap: nn.Module = nn.Identity()
        self.project = nn.ModuleList(
            conv_norm_act(channels, width, 1, nn.Identity) for channels in self.backbone.channels
        )
        self.main_path = MainPath(width)
        self.third_path = ThirdPath(width) if settings.third_path else None
        self.mlha = MLHA(fused) if settings.mlha else nn.Identity()
        self.decode = conv_norm_act(fused, width)
        self.detail = DetailPath(settings.detail_backbone, pretrained, width) if settings.detail else None
        self.classify = nn.Conv2d(self.detail.outputs if self.detail else width, classes, 1)
        # A checkpoint names the architectures, never the files that their weights came from.
        detail_backbone = self.detail.name if self.detail else TriPathSettings.detail_backbone
        self.settings = replace(settings, backbone=self.backbone.name, detail_backbone=detail_backbone)

    def logits(self, before: Tensor, after: Tensor) -> Tensor:
        dates = torch.cat([before, after])
        levels = self.backbone(dates)
        levels[-1] = self.encoder_tap(levels[-1])
        taps = [project(level).chunk(2) for project, level in zip(self.project, levels, strict=True)]
        s1, s2 = [tap[0] for tap in taps], [tap[1] for tap in taps]
        f_fuse = self.main_path(s1, s2)
        if self.third_path:
            f_fuse = torch.cat([f_fuse, resize(self.third_path(s1, s2), f_fuse.shape[-2:])], 1)
        features = self.decode(self.mlha(f_fuse))
        if self.detail:
            features = self.detail(shrunk(dates, self.settings.detail_shrink), features)
        logits: Tensor = self.classify(features)
        return logits

    def rate_limits(self) -> dict[nn.Parameter, float]:
        return self.backbone.rate_limits()

    def explained_layers(self) -> dict[str, nn.Module]:
        layers = {"Main path": self.main_path, "Third path": self.third_path, "Decoder, with detail path": self.detail}
        return {title: layer for title, layer in layers.items() if layer is not None}
