"""Knowledge distillation: the student network learns from the teacher's soft pseudo-labels and the user's labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from groundshift.classes import UNCHANGED
from groundshift.detection.fewshot.blocks import padded
from groundshift.detection.fewshot.classifiers import change_loss
from groundshift.detection.fewshot.features import Block, FeatureExtractor
from groundshift.detection.fewshot.labels import NONE, PlacedLabels
from groundshift.detection.fewshot.samples import Samples, Stratum
from groundshift.detection.fewshot.teacher import TeacherFit
from groundshift.models.inference import best_device
from groundshift.models.precision import fast_precision
from groundshift.models.student import Student, StudentSettings
from groundshift.terminal import tracked
from groundshift.threads import release_memory
from groundshift.tiling import Window
from groundshift.training.augment import flipped
from groundshift.training.loop import training_loop
from groundshift.training.optimiser import make_optimiser
from groundshift.workers import in_order

# Chosen on the validation scenes.
_STEPS, _BATCH, _CROP = 700, 8, 64  # the crop's side is in cells
_LEARNING_RATE, _WEIGHT_DECAY, _WARMUP = 5e-3, 0.05, 0.05
_SHARPENING = 5  # the inverse temperature on the teacher's log-odds
_MARGIN, _UNSURE_WEIGHT = 1.0, 0.2  # pixels within this log-odds of the threshold get this weight in the loss
_LABEL_WEIGHT = 3  # the weight of a labelled pixel, where a pseudo-labelled one has 1
_TIGHT_OUTLINE_SHARE = 0.7  # if this share of a label's buffer is reliably negative, all of the buffer is taken to be
# The shares of the crops that are centred on changed labels, on the teacher's errors, on likely change, and anywhere.
_CROP_CENTRES = (0.15, 0.1, 0.4, 0.35)
_LIKELY_CHANGE = -0.5  # log-odds from the threshold

# Limits, set by judgement.
_MAX_BLOCKS = 112
_CENTRES_PER_BLOCK = 200
_MIN_INPUT_STD = 0.005  # added to each band's standard deviation, which is 0 in a blank image


@dataclass(frozen=True)
class TrainingBlock:
    values: Tensor  # (2, bands, side, side)
    targets: Tensor  # (3, side, side): the probability of change, its class, and the pixel's weight in the loss
    centres: list[tuple[int, NDArray[np.intp]]]  # for each of `_CROP_CENTRES`: the count of such pixels, and a sample


def distil(
    fit: TeacherFit, samples: Samples, features: FeatureExtractor, labels: PlacedLabels, blocks: Sequence[int]
) -> Student:
    buffer, count = samples.of(Stratum.BUFFER), len(labels.values)
    negatives, pixels = (np.bincount(samples.owners[buffer], each[buffer], count) for each in (fit.is_negative, buffer))
    is_tight = negatives > _TIGHT_OUTLINE_SHARE * pixels  # the polygon outlines a whole object

    def example(number: int) -> TrainingBlock | None:
        block, window = features[number], features.blocks.window(number)
        features.release(number)
        return _training_block(block, *fit.teacher.map(features, block), labels, window, is_tight) if block else None

    blocks = blocks[:_MAX_BLOCKS]
    cached_first = sorted(blocks, key=lambda number: number not in features)  # or reading the others would evict them
    mapped = tracked(in_order(example, cached_first), "Mapping the sample", len(blocks))
    examples = [*filter(None, map(dict(zip(cached_first, mapped, strict=True)).get, blocks))]
    release_memory()
    cell, device, rng = features.blocks.cell, best_device(), np.random.default_rng(0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        settings = StudentSettings(features.cnn, cell, bands=examples[0].values.shape[1])
        student = Student(len(labels.classes), settings, pretrained=True)
    sample = torch.cat([each.values.flatten(0, 1)[:, ::8, ::8].flatten(1) for each in examples], 1).float()
    student.standardise.mean.copy_(sample.mean(1)[:, None, None])
    student.standardise.std.copy_(sample.std(1)[:, None, None] + _MIN_INPUT_STD)
    student.place(device)

    sizes = np.array([[count for count, _ in each.centres] for each in examples], float)
    crop_probabilities = (sizes / sizes.sum(0).clip(1) * _CROP_CENTRES).ravel()

    def crop(index: int) -> Tensor:
        block, size = examples[index // len(_CROP_CENTRES)], _CROP * cell
        centre = rng.choice(block.centres[index % len(_CROP_CENTRES)][1])
        top, left = (centre - rng.integers(size // 8, size - size // 8, 2)).clip(0, features.blocks.side - size)
        parts = [each[:, top : top + size, left : left + size] for each in (block.values.flatten(0, 1), block.targets)]
        return flipped([torch.cat(parts)], rng)[0]

    def next_loss() -> Tensor:
        drawn = rng.choice(len(crop_probabilities), _BATCH, p=crop_probabilities / crop_probabilities.sum())
        batch = torch.stack([*map(crop, drawn)]).to(device).float()
        with fast_precision(device):
            logits = student(*batch[:, :-3].chunk(2, 1))
        return change_loss(logits[:, 1:].amax(1) - logits[:, 0], logits[:, 1:], *batch[:, -3:].unbind(1))

    # Tuning the encoder too did no better on the validation scenes, and takes three times as long.
    student.train().encoder.requires_grad_(False).eval()
    optimiser = make_optimiser(student, _LEARNING_RATE, _WEIGHT_DECAY)
    for _ in tracked(
        training_loop(optimiser, next_loss, np.arange(_STEPS) / _STEPS, _WARMUP), "Training the network", _STEPS
    ):
        pass
    return student.eval()


def _training_block(
    block: Block, margin: Tensor, classes: Tensor, labels: PlacedLabels, window: Window, is_tight: NDArray[np.bool_]
) -> TrainingBlock:
    side, rng = len(margin), np.random.default_rng(0)
    owners, buffer, _ = (padded(each, side) for each in labels.rasterise(window, block.observed))
    observed, values, is_found = padded(block.observed, side), labels.values[owners], margin.numpy() > 0
    labelled_change = (owners != NONE) & (values != UNCHANGED)
    wrong = (owners != NONE) & (is_found != labelled_change)
    # A bounding box may reach past the change. Where the teacher is sure of that, it overrules the label.
    is_off_change = labels.is_box[owners] & (margin.numpy() < -_MARGIN)
    known = (owners != NONE) & ~is_off_change | (buffer != NONE) & is_tight[buffer]
    changed = np.where(known, labelled_change, (_SHARPENING * margin).sigmoid())
    weights = observed * np.where(known, _LABEL_WEIGHT, np.where(margin.abs() > _MARGIN, 1, _UNSURE_WEIGHT))
    targets = np.stack([changed, np.where(labelled_change, values, classes), weights])
    centres = []
    for mask in (labelled_change, wrong, margin.numpy() > _LIKELY_CHANGE, observed):
        found = np.flatnonzero(mask & observed)
        some = rng.choice(found, _CENTRES_PER_BLOCK) if len(found) else found
        centres.append((len(found), np.transpose(np.divmod(some, side))))
    return TrainingBlock(block.values, torch.from_numpy(targets).half(), centres)
