"""Swift: a light siamese network for laptops. docs/swift.md gives the reasons for its shape."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from groundshift.errors import GroundshiftError
from groundshift.models.feature_maps import feature_maps
from groundshift.models.layers import Normalise, conv_norm_act, resize, shrunk
from groundshift.models.network import Network
from groundshift.models.pretrained import create_model


@dataclass(frozen=True)
class SwiftSettings:
    backbone: str = "resnet18.tv_in1k"
    shrink: Literal[1, 2] = 2  # the backbone sees the images this many times smaller
    deepest: Literal[16, 32] = 16  # the backbone's last stride in use
    width: Annotated[int, Field(ge=8, le=512, multiple_of=8)] = 64


class Swift(Network):
    Settings = SwiftSettings

    def __init__(self, classes: int, settings: SwiftSettings, pretrained: bool) -> None:
        super().__init__(classes, settings, pretrained)
        self.encoder, name = create_model(settings.backbone, pretrained)
        self.settings = replace(settings, backbone=name)
        levels = {
            index: level
            for index, level in enumerate(getattr(self.encoder, "feature_info", []))
            if level["reduction"] * settings.shrink >= 4 and level["reduction"] <= settings.deepest
        }
        if len({level["reduction"] for level in levels.values()}) < 3:
            raise GroundshiftError(f"{name} has no pyramid of features, which swift needs. Use a CNN such as resnet18.")
        self.taps = list(levels)
        self.encoder.prune_intermediate_layers(self.taps, prune_norm=True)
        self.normalise = Normalise(self.encoder.pretrained_cfg["mean"], self.encoder.pretrained_cfg["std"])
        # Fine levels have many pixels, and need only place the outlines.
        strides = [level["reduction"] * settings.shrink for level in levels.values()][::-1]
        widths = [max(8, settings.width * min(stride, 16) // 16) for stride in strides]
        self.compare = nn.ModuleList(
            conv_norm_act(3 * level["num_chs"], width, 1, nn.ReLU)
            for level, width in zip(reversed(levels.values()), widths, strict=True)
        )
        self.refine = nn.ModuleList(
            conv_norm_act(width, outputs, 3, nn.ReLU)
            for width, outputs in zip(widths, [*widths[1:], widths[-1]], strict=True)
        )
        self.classify = nn.Conv2d(widths[-1], classes, 1)
        self.encoder_tap: nn.Module = nn.Identity()

    def logits(self, before: Tensor, after: Tensor) -> Tensor:
        dates = torch.cat([shrunk(image, self.settings.shrink) for image in (before, after)])
        logits: Tensor = self.classify(self.decode(dates))
        return logits

    def decode(self, dates: Tensor) -> Tensor:
        """Features of change at the finest level, from a batch of all BEFORE images and then all AFTER images."""
        levels = feature_maps(self.encoder, self.normalise(dates), self.taps)
        levels[-1] = self.encoder_tap(levels[-1])
        features: Tensor | None = None
        for level, compare, refine in zip(levels[::-1], self.compare, self.refine, strict=True):
            first, second = level.chunk(2)
            compared = compare(torch.cat([first, second, (first - second).abs()], 1))
            features = refine(compared if features is None else compared + resize(features, compared.shape[-2:]))
        assert features is not None
        return features

    def explained_layers(self) -> dict[str, nn.Module]:
        return {"Coarsest level": self.refine[0], "Decoder": self.refine[-1]}
