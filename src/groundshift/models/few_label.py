"""What `detect --labels` learns: one hidden layer over frozen features and spectral evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from groundshift.models.frozen import FrozenCNN, FrozenViT, distance
from groundshift.models.layers import resize

HIDDEN = 64
_MOST_MARGIN = 4
_VOTE_WEIGHT = 3


@dataclass(frozen=True)
class FewLabelSettings:
    backbone: str
    detail_backbone: str
    stride: Literal[8, 16]
    bands: Annotated[int, Field(ge=3, le=1000)]


class Head(nn.Module):
    """From rows of features to logits."""

    threshold: Tensor  # of the log-odds
    trust: Tensor  # the weight of the map that needs no labels
    prior: Tensor  # added to the logits of the kinds of change

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.hidden, self.classify = nn.Linear(inputs, HIDDEN), nn.Linear(HIDDEN, classes)
        self.register_buffer("threshold", torch.zeros(()))
        self.register_buffer("trust", torch.zeros(()))
        self.register_buffer("prior", torch.zeros(classes - 1))

    def forward(self, rows: Tensor) -> Tensor:
        logits: Tensor = self.classify(self.hidden(rows).relu())
        return logits

    def with_rows(self, rows: list[int]) -> "Head":
        """A head for other classes, each of which starts as the one of this head that `rows` gives."""
        head = Head(self.hidden.in_features, len(rows))
        head.hidden = self.hidden
        head.classify.load_state_dict({key: own[rows] for key, own in self.classify.state_dict().items()})
        return head

    def decide(self, logits: Tensor, margin: Tensor, reach: int = 0) -> Tensor:
        """`(..., K)` logits whose largest is the mapped class: two kinds of change cannot split the vote.

        On a map, the change within `reach` px settles a doubtful kind, so that one house gets one class.
        """
        lead = torch.lerp(change_odds(logits) - self.threshold, margin.clamp(-_MOST_MARGIN, _MOST_MARGIN), self.trust)
        kinds = logits[..., 1:] + self.prior
        if reach and kinds.shape[-1] > 1:
            votes = (kinds.softmax(-1) * (lead > 0)[..., None]).permute(2, 0, 1)[None]
            cells = F.avg_pool2d(F.avg_pool2d(votes, reach // 2, ceil_mode=True), 5, 1, 2)
            votes = resize(cells, lead.shape)[0].permute(1, 2, 0)
            kinds = kinds + _VOTE_WEIGHT * votes / votes.sum(-1, keepdim=True).clamp(min=1e-6)
        return F.pad(kinds - kinds.amax(-1, keepdim=True) + lead[..., None], (1, 0))


def change_odds(logits: Tensor) -> Tensor:
    return logits[..., 1:].logsumexp(-1) - logits[..., 0]


class FewLabel(nn.Module):
    def __init__(self, classes: int, settings: FewLabelSettings, pretrained: bool) -> None:
        super().__init__()
        self.vit = FrozenViT(settings.backbone, pretrained, settings.stride)
        self.cnn = FrozenCNN(settings.detail_backbone, pretrained)
        self.settings = replace(settings, backbone=self.vit.name, detail_backbone=self.cnn.name)
        vit: Any = self.vit.model
        # As `features` lays them out, from coarse to fine.
        learned = [3 * channels + 1 for channels in (vit.embed_dim, vit.embed_dim, *self.cnn.channels[::-1])]
        self.widths = [*learned, 2 * (4 * settings.bands + 2)]
        self.head = Head(sum(self.widths), classes)

    def features(self, dates: Tensor, vit_maps: Sequence[Tensor], spectral: Tensor) -> list[Tensor]:
        """Maps `(1, C, h, w)` that each span the tile. `spectral` is `(C, H, W)`."""
        maps = [
            torch.cat([*level, (level[0] - level[1]).abs(), distance(level)[None]])[None]
            for level in (*vit_maps, *self.cnn(dates)[::-1])
        ]
        around = F.avg_pool2d(spectral[None], 5, 1, 2, count_include_pad=False)
        return [*maps, torch.cat([spectral[None], around], 1)]

    def strong_columns(self) -> Tensor:
        """The few that measure change directly, and would be lost among thousands of others."""
        ends = torch.tensor(self.widths).cumsum(0)
        return torch.cat([ends[:-1] - 1, torch.arange(int(ends[-2]), int(ends[-1]))])

    def rows(self, maps: Sequence[Tensor], pixels: Tensor) -> Tensor:
        """The features at `(N, 2)` rows and columns."""
        at = ((pixels + 0.5) / pixels.new_tensor(maps[-1].shape[-2:]) * 2 - 1).flip(1)[None, None]
        sampled = [F.grid_sample(level, at, padding_mode="border", align_corners=False) for level in maps]
        return torch.cat(sampled, 1)[0, :, 0].T

    def forward(self, maps: Sequence[Tensor], margin: Tensor) -> Tensor:
        """`(K, H, W)`. The head on every pixel's `rows`: its first layer is linear, so it runs before enlarging."""
        hidden = None
        for level, weight in zip(maps, self.head.hidden.weight.split(self.widths, 1), strict=True):
            own = (level.permute(0, 2, 3, 1) @ weight.T).permute(0, 3, 1, 2)
            hidden = own if hidden is None else own + resize(hidden, own.shape[-2:])
        assert hidden is not None
        logits = self.head.classify((hidden[0].permute(1, 2, 0) + self.head.hidden.bias).relu())
        return self.head.decide(logits, margin, 16 if self.settings.stride == 16 else 4).permute(2, 0, 1)
