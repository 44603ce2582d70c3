"""MSCANet (Sensors 25(9):2813). Section numbers are the paper's; docs/mscanet.md has our readings."""

from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from groundshift.models.layers import Normalise, conv_norm_act, resize, shrunk
from groundshift.models.network import Network
from groundshift.settings import ANY_CASE

_HEAD_WIDTH = 32  # the usual size of an attention head; the paper gives none
_convolution = partial(conv_norm_act, activation=nn.ReLU)  # GELU at full resolution takes a fifth of a CPU's time


@dataclass(frozen=True)
class MSCASettings:
    cross_attention: bool = True  # off: a standard convolution stands in for it
    semantic_map: bool = True  # off: the baseline, which has neither
    width: Annotated[int, Field(ge=8, le=128, multiple_of=8)] = 16
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    token_grid: Annotated[int, Field(ge=1, le=32)] = 8  # the semantic map's side
    separable_tokens: bool = False  # on: tokens are projected by depthwise-separable convolution, as pixels are
    pcm: Annotated[Literal["parallel", "after", "none"], ANY_CASE] = "parallel"  # its place beside the attention
    token_mean: bool = True  # ours: the convolution that stands in for attention also gets the tokens' mean
    shrink: Literal[1, 2] = 1  # ours: the network sees the images this many times smaller

    @property
    def has_tokens(self) -> bool:
        return self.semantic_map and (self.cross_attention or self.token_mean)


def _separable(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs), nn.Conv2d(inputs, outputs, 1))


class ConvBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(_convolution(width, width), conv_norm_act(width, width, activation=nn.Identity))

    def forward(self, pixels: Tensor) -> Tensor:
        return F.relu(pixels + self.layers(pixels))


class SemanticGeneration(nn.Module):
    """Section 2.2. Each token is a mean of the features, weighted by a softmax over the pixels."""

    def __init__(self, width: int, tokens: int = 64) -> None:
        super().__init__()
        self.features = nn.Conv2d(width, width, 3, padding=1)
        self.weights = nn.Conv2d(width, tokens, 3, padding=1, bias=False)

    def forward(self, pixels: Tensor) -> Tensor:
        weights = self.weights(pixels).flatten(2).contiguous().softmax(2)  # (B, T, N)
        tokens: Tensor = weights @ self.features(pixels).flatten(2).mT  # (B, T, C)
        return tokens


class SeparableOnTokens(nn.Module):
    """A depthwise-separable convolution on `(B, T, C)` tokens, laid out as a square map."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = _separable(inputs, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        projected: Tensor = self.layers(tokens.mT.unflatten(2, (isqrt(tokens.shape[1]), -1))).flatten(2).mT
        return projected


class CrossAttention(nn.Module):
    """Section 2.3. One matrix of scores, pixels by tokens, updates both sides: its cost is linear in the pixels."""

    def __init__(self, width: int, dropout: float, updates_tokens: bool, separable_tokens: bool = False) -> None:
        super().__init__()
        self.heads = width // _HEAD_WIDTH
        self.token_norm = nn.LayerNorm(width)
        token_projection = SeparableOnTokens if separable_tokens else nn.Linear
        self.pixel_query, self.token_query = _separable(width, width), token_projection(width, width)
        self.token_value = token_projection(width, width)
        self.pixel_value = _separable(width, width) if updates_tokens else None
        self.token_output = nn.Linear(width, width) if updates_tokens else None
        self.dropout = nn.Dropout(dropout)

    def _split(self, sequence: Tensor) -> Tensor:
        return torch.unflatten(sequence, 2, (self.heads, -1)).transpose(1, 2)  # (B, heads, length, C/heads)

    def scores(self, pixels: Tensor, tokens: Tensor) -> Tensor:
        pixel_query = self._split(self.pixel_query(pixels).flatten(2).mT)
        token_query = self._split(self.token_query(self.token_norm(tokens)))
        scores: Tensor = pixel_query @ (token_query * _HEAD_WIDTH**-0.5).mT  # (B, heads, N, T)
        return scores

    def heat(self, pixels: Tensor, tokens: Tensor) -> Tensor:
        """Section 3.7: the attention that each pixel draws from the tokens, where 1 is an even share."""
        shares = self.scores(pixels, tokens).softmax(2).mean((1, 3))
        return (shares * shares.shape[1]).view(-1, *pixels.shape[-2:])

    def forward(self, pixels: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.scores(pixels, tokens)
        to_pixels = self.dropout(scores.softmax(3) @ self._split(self.token_value(self.token_norm(tokens))))
        if self.pixel_value and self.token_output:
            to_tokens = self.dropout(scores.mT.softmax(3) @ self._split(self.pixel_value(pixels).flatten(2).mT))
            tokens = tokens + self.token_output(to_tokens.transpose(1, 2).flatten(2))
        return to_pixels.transpose(1, 2).flatten(2).mT.unflatten(2, pixels.shape[-2:]), tokens


class ConvolutionInstead(nn.Module):
    """Section 3.5's first variant: a standard convolution in place of the attention."""

    def __init__(self, width: int, token_mean: bool) -> None:
        super().__init__()
        self.convolution = _convolution(width, width)
        self.context = nn.Linear(width, width) if token_mean else None

    def forward(self, pixels: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        context = self.context(tokens.mean(1))[..., None, None] if self.context else 0
        return self.convolution(pixels) + context, tokens


class AttentionBlock(nn.Module):
    """Cross-attention for the whole scene and the PCM for local detail, then a feed-forward layer."""

    def __init__(self, width: int, settings: MSCASettings, updates_tokens: bool) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(width)
        self.exchange: nn.Module | None = None
        if settings.semantic_map and settings.cross_attention:
            self.exchange = CrossAttention(width, settings.dropout, updates_tokens, settings.separable_tokens)
        elif settings.semantic_map:
            self.exchange = ConvolutionInstead(width, settings.token_mean)
        layers = 0 if settings.pcm == "none" else 2
        self.pcm = nn.Sequential(*(_convolution(width, width, groups=width // _HEAD_WIDTH) for _ in range(layers)))
        self.pcm_follows_attention = settings.pcm == "after"
        self.output = nn.Conv2d(width, width, 1)
        self.feed_forward = nn.Sequential(_convolution(width, 2 * width, 1), nn.Conv2d(2 * width, width, 1))

    def forward(self, pixels: Tensor, tokens: Tensor | None) -> tuple[Tensor, Tensor | None]:
        update = normed = self.norm(pixels)
        if self.exchange:
            update, tokens = self.exchange(normed, tokens)
        if self.pcm:
            local = self.pcm(update if self.pcm_follows_attention else normed)
            update = update + local if self.exchange else local
        pixels = pixels + self.output(update)
        return pixels + self.feed_forward(pixels), tokens


class Stage(nn.Module):
    """A change of scale and width by `entry`, then convolution blocks, then attention blocks."""

    def __init__(
        self,
        entry: nn.Module,
        widths: tuple[int, int],
        blocks: tuple[int, int],
        settings: MSCASettings,
        last_attention: bool = False,
    ) -> None:
        super().__init__()
        (inputs, width), (convolutions, attentions) = widths, blocks
        self.convolutions = nn.Sequential(entry, *(ConvBlock(width) for _ in range(convolutions)))
        self.widen_tokens = nn.Linear(inputs, width) if attentions and settings.has_tokens else None
        self.attentions = nn.ModuleList(
            AttentionBlock(width, settings, not (last_attention and number == attentions - 1))
            for number in range(attentions)
        )

    def forward(self, pixels: Tensor, tokens: Tensor | None) -> tuple[Tensor, Tensor | None]:
        pixels = self.convolutions(pixels)
        if self.widen_tokens:
            tokens = self.widen_tokens(tokens)
        for block in self.attentions:
            pixels, tokens = block(pixels, tokens)
        return pixels, tokens


def _patch_merging(width: int) -> nn.Sequential:
    """Each 2x2 patch is stacked and projected linearly, which is one strided convolution."""
    return nn.Sequential(nn.Conv2d(width, 2 * width, 2, stride=2, bias=False), nn.BatchNorm2d(2 * width))


class MSCANet(Network):
    Settings = MSCASettings
    ablations = (  # the PCM is a part of the paper's cross-attention module, so it goes with it
        ("no semantic map, no attention", {"semantic_map": False, "cross_attention": False, "pcm": "none"}),
        ("convolutions for attention", {"cross_attention": False, "pcm": "none", "token_mean": False}),
        ("whole", {"semantic_map": True, "cross_attention": True}),
    )

    def __init__(self, classes: int, settings: MSCASettings, pretrained: bool) -> None:
        super().__init__(classes, settings, pretrained)
        self.size_multiple = 16 * settings.shrink
        widths = [settings.width * 2**level for level in range(5)]  # from full resolution to 1/16
        self.normalise = Normalise()
        self.stem = nn.Sequential(_convolution(3, widths[0]), ConvBlock(widths[0]))
        self.down = nn.ModuleList(
            Stage(_patch_merging(widths[level]), (widths[level], widths[level + 1]), blocks, settings)
            for level, blocks in enumerate([(2, 0), (1, 1), (0, 2), (0, 2)])
        )
        self.semantics = SemanticGeneration(widths[1], settings.token_grid**2) if settings.has_tokens else None
        self.fuse = nn.ModuleList(_convolution(2 * width, width, 1) for width in widths[:3])
        self.fuse_tokens = nn.Linear(2 * widths[2], widths[2]) if settings.has_tokens else None
        self.narrow = nn.ModuleList(nn.Conv2d(2 * width, width, 1) for width in widths[3::-1])
        self.up = nn.ModuleList(
            Stage(_convolution(2 * width, width, 1), (2 * width, width), blocks, settings, width == widths[2])
            for width, blocks in zip(widths[3::-1], [(0, 2), (1, 1), (2, 0), (2, 0)], strict=True)
        )
        self.classify = nn.Conv2d(widths[0], classes, 1)

    def logits(self, before: Tensor, after: Tensor) -> Tensor:
        full = self.stem(self.normalise(shrunk(torch.cat([before, after]), self.settings.shrink)))
        half, _ = self.down[0](full, None)
        quarter, tokens = self.down[1](half, self.semantics(half) if self.semantics else None)

        # From 1/4 on there is one stream. The finer levels are fused only for the decoder's skips.
        skips = [
            fuse(torch.cat(dates.chunk(2), 1)) for fuse, dates in zip(self.fuse, (full, half, quarter), strict=True)
        ]
        if self.fuse_tokens:
            tokens = self.fuse_tokens(torch.cat(tokens.chunk(2), 2))
        eighth, tokens = self.down[2](skips[-1], tokens)
        pixels, tokens = self.down[3](eighth, tokens)

        for narrow, stage, skip in zip(self.narrow, self.up, [eighth, *skips[::-1]], strict=True):
            pixels, tokens = stage(torch.cat([resize(narrow(pixels), skip.shape[-2:]), skip], 1), tokens)
        logits: Tensor = self.classify(pixels)
        return logits

    def explained_layers(self) -> dict[str, nn.Module]:
        return {"Fusion, 1/4": self.fuse[2], "Decoder, 1/2": self.get_submodule("up.2.convolutions")}

    def attention_layers(self) -> dict[str, nn.Module]:
        names = ("Encoder, 1/4", "Encoder, 1/8", "Encoder, 1/16", "Decoder, 1/8", "Decoder, 1/4")
        last_in_stage = [block for block in self.modules() if isinstance(block, Stage) and block.attentions]
        exchanges = [stage.attentions[-1].exchange for stage in last_in_stage]
        return {name: layer for name, layer in zip(names, exchanges, strict=True) if isinstance(layer, CrossAttention)}
