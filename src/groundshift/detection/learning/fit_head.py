"""Learning the few-label head from the features of sampled pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from groundshift.detection.detector import Scene
from groundshift.detection.evidence import COARSE_M, valley
from groundshift.detection.few_labels import Reader
from groundshift.detection.learning.held_out import held_out_accuracy
from groundshift.detection.learning.lessons import FOLDS, NONE, Lessons
from groundshift.detection.learning.pixels import Kind, Pixels, sample_pixels
from groundshift.models.few_label import Head, change_odds
from groundshift.models.inference import best_device
from groundshift.terminal import tracked

_DROPOUT = 0.9  # a few polygons are otherwise learned by heart
_STRONG = 5
_USUAL_THRESHOLD = 0.5  # the log-odds that did best on the validation scenes
_LOW_SCORE = 0.3  # the quantile of held-out change that counts as "still looks like change"


_BATCH = (56, 32, 40, 96)  # pixels of each kind


@dataclass(frozen=True)
class Round:
    steps: int
    weights: tuple[float, float, float, float]  # of each kind
    doubt: float  # that a ring or unlabelled pixel is unchanged: it caps the loss of one that is not


_FIRST, _SECOND = Round(100, (1, 1, 0.5, 0.5), 0.2), Round(150, (1, 1, 1, 3), 0)


def fit_head(reader: Reader, lessons: Lessons, scene: Scene, start: Head | None = None) -> dict[str, Any]:
    """Fills in the network's head, and returns its held-out accuracy. `start` is a head to adapt."""
    pixels = sample_pixels(reader, lessons, scene)
    lessons.check()
    mean, scale = _standardise(pixels.rows, reader.network.strong_columns())
    kinds, classes = pixels.kinds, len(lessons.classes)
    folds = np.where(kinds == Kind.UNLABELLED, NONE, lessons.folds()[pixels.owners])
    held_out = (folds != NONE) & (kinds <= Kind.UNCHANGED)
    tested = held_out & (kinds == Kind.CHANGED)

    def train(use: NDArray[np.bool_], settings: Round, seed: int) -> Head:
        torch.manual_seed(seed)
        head = Head(pixels.rows.shape[1], classes)
        if start:
            head.load_state_dict(start.state_dict())
            _fold_in(head, -mean * scale, 1 / scale)
        return _train(head, pixels, use, settings, np.random.default_rng(seed))

    def cross_validate(use: NDArray[np.bool_], settings: Round, description: str) -> tuple[Tensor, float]:
        """Each pixel's logits from a head that never saw its label, and a low score of such change."""
        heads = [train(use & (folds != fold), settings, fold) for fold in tracked(range(FOLDS), description, FOLDS)]
        with torch.no_grad():
            blocks = [torch.stack([head(rows.float()) for head in heads]) for rows in pixels.rows.split(4096)]
        logits, has_fold = torch.cat(blocks, 1), torch.from_numpy(folds != NONE)[:, None]
        own = logits[folds.clip(0), np.arange(len(folds))].where(has_fold, logits.mean(0))
        return own, float(change_odds(own[tested]).quantile(_LOW_SCORE)) if tested.any() else 0.5

    # Unlabelled ground is unknown. Only what looks unlike the polygons' change is learned firmly as unchanged.
    logits, low = cross_validate(np.ones(len(kinds), bool), _FIRST, "Learning")
    # A large change shows as a second group of scores, and all of that group is spared.
    odds, unlabelled = change_odds(logits).numpy(), kinds == Kind.UNLABELLED
    use = (kinds <= Kind.UNCHANGED) | (odds < min(np.clip(low - 0.3, -0.5, 2), valley(odds[unlabelled])))
    logits, low = cross_validate(use, _SECOND, "Testing on held-out labels")
    head = train(use, _SECOND, FOLDS)
    halfway = (low + _USUAL_THRESHOLD) / 2  # since a few labels are noisy
    head.threshold.fill_(float(np.clip(min(halfway, valley(change_odds(logits).numpy()[unlabelled])), -0.5, 1.5)))
    if (scene.grid.pixel_size_m or 0) >= COARSE_M and tested.any():
        own, free = (
            _merit(found, kinds, tested) for found in (change_odds(logits) > head.threshold, pixels.margins > 0)
        )
        head.trust.fill_(free / (own + free + 1e-9))
    # In doubt, the kind that was drawn more often.
    drawn = torch.from_numpy(np.bincount(lessons.values)[1:])
    head.prior.copy_((drawn / drawn.max()).square().clamp(min=0.5).log())
    _fold_in(head, mean, scale)
    predicted = head.decide(logits, pixels.margins).argmax(1).numpy()
    reader.network.head = head.to(best_device())
    return held_out_accuracy(lessons.classes, lessons.values, pixels.owners[held_out], predicted[held_out])


def _merit(found: Tensor, kinds: NDArray[Any], tested: NDArray[np.bool_]) -> float:
    """High for a map that finds the labelled change, and little else."""
    elsewhere = np.append(found.numpy()[kinds == Kind.UNLABELLED], [True] * 10)
    return float(found.numpy()[tested].mean() ** 4 / elsewhere.mean())


def _standardise(rows: Tensor, strong: Tensor) -> tuple[Tensor, Tensor]:
    """In place. Returns what was subtracted, and what the rest was multiplied by."""
    sample = rows[:: 1 + len(rows) // 5000].float()
    mean, spread = sample.mean(0), sample.std(0, correction=0)
    scale = 1 / (spread + 0.1 * spread.mean() + 1e-6)
    scale[strong] = _STRONG / (spread[strong] + 0.02)
    for block in rows.split(4096):
        block.copy_((block - mean) * scale)
    return mean, scale


@torch.no_grad()
def _fold_in(head: Head, mean: Tensor, scale: Tensor) -> None:
    """From a head that takes `(rows - mean) * scale` to one that takes `rows`."""
    head.hidden.weight.mul_(scale)
    head.hidden.bias.sub_(head.hidden.weight @ mean)


def _train(head: Head, pixels: Pixels, use: NDArray[np.bool_], settings: Round, rng: np.random.Generator) -> Head:
    draws, weights, doubts = [], [], []
    for kind, count, weight in zip(Kind, _BATCH, settings.weights, strict=True):
        if (pool := np.flatnonzero(use & (pixels.kinds == kind))).size:
            draws.append(rng.choice(pool, (settings.steps, count), p=pixels.weights[pool] / pixels.weights[pool].sum()))
            # A ring counts as far as it is there: a polygon inside a larger change has little of one.
            share = min(1, len(pool) / (pixels.kinds == Kind.CHANGED).sum()) if kind == Kind.RING else 1
            weights += [weight * share / count] * count
            doubts += [settings.doubt * (kind >= Kind.RING)] * count
    batches, weighting, doubt = torch.from_numpy(np.hstack(draws)), torch.tensor(weights), torch.tensor(doubts)
    masks = (torch.rand(2 * len(doubt), pixels.rows.shape[1]) > _DROPOUT) / (1 - _DROPOUT)  # drawing is the slow part
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.1, fused=True)
    for step, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = 5e-4 * min((step + 1) / 10, 1 - step / settings.steps)
        logits = head(pixels.rows[batch] * masks.narrow(0, int(rng.integers(len(doubt))), len(doubt)))
        right = logits.log_softmax(1).gather(1, pixels.targets[batch, None])[:, 0]
        optimiser.zero_grad()
        (-torch.logaddexp(doubt.log(), right + (1 - doubt).log()) @ weighting.float()).backward()
        optimiser.step()
    return head
