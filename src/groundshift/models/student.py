"""The student that `detect --labels` trains: swift, with a path that reads every band pixel by pixel."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from groundshift.models.layers import Normalise, conv_norm_act, resize, shrunk
from groundshift.models.swift import Swift, SwiftSettings

_SPECTRAL_WIDTH = 16  # small, since this path runs at the finest resolution


@dataclass(frozen=True)
class StudentSettings(SwiftSettings):
    bands: Annotated[int, Field(ge=3, le=1000)] = 3  # red, green and blue come first


class Student(Swift):
    Settings = StudentSettings

    def __init__(self, classes: int, settings: StudentSettings, pretrained: bool) -> None:
        super().__init__(classes, settings, pretrained)
        self.standardise = Normalise((0.4,) * 2 * settings.bands, (0.2,) * 2 * settings.bands)
        self.spectral = conv_norm_act(2 * settings.bands, _SPECTRAL_WIDTH, 3, nn.ReLU)
        self.context = nn.Conv2d(self.classify.in_channels, _SPECTRAL_WIDTH, 1)
        self.fuse = conv_norm_act(_SPECTRAL_WIDTH, _SPECTRAL_WIDTH, 1, nn.ReLU)
        self.classify = nn.Conv2d(_SPECTRAL_WIDTH, classes, 1)

    def logits(self, before: Tensor, after: Tensor) -> Tensor:
        before, after = (shrunk(image, self.settings.shrink) for image in (before, after))
        context = self.context(self.decode(torch.cat([before[:, :3], after[:, :3]]).clamp(0, 1)))
        spectral = self.spectral(self.standardise(torch.cat([before, after], 1)))
        logits: Tensor = self.classify(self.fuse(spectral + resize(context, spectral.shape[-2:])))
        return logits

    def explained_layers(self) -> dict[str, nn.Module]:
        return super().explained_layers() | {"Decoder, with every band": self.fuse}
