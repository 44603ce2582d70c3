"""Networks as a researcher might write them, which know nothing of groundshift."""

import torch
from torch import nn


class Tiny(nn.Module):
    def __init__(self, num_classes, in_channels, width=16):
        super().__init__()
        self.earlier = self.later = nn.Sequential(
            nn.Conv2d(in_channels, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU()
        )
        self.head = nn.Conv2d(2 * width, num_classes, 1)

    def forward(self, before, after):
        return self.head(torch.cat([self.earlier(before), self.later(after)], 1))


class OneLogit(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(3, 1, 1)

    def forward(self, before, after):
        return self.head(after - before)


class Unusual(nn.Module):
    """Layers that channels-last would break, and classes on other axes than the first."""

    def __init__(self, classes):
        super().__init__()
        self.dates, self.lazy = nn.Conv3d(3, 8, (2, 3, 3), padding=(0, 1, 1)), nn.LazyConv2d(8, 3, padding=1)
        self.head, self.mix = nn.ConvTranspose2d(8, classes, 1), nn.Conv2d(classes, classes, 1)

    def forward(self, before, after):
        features = self.lazy(self.dates(torch.stack([before, after], 2))[:, :, 0])
        return self.mix(self.head(features - features.view(len(before), -1).mean(1).view(-1, 1, 1, 1)))


class Shuffled(nn.Sequential):
    def __init__(self, classes=3):
        super().__init__(nn.Conv2d(3, 4 * classes, 2, 2), nn.PixelShuffle(2))

    def forward(self, before, after):
        return super().forward(after - before)


class Fixed(Shuffled):
    def __init__(self):
        super().__init__()
