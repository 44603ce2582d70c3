"""Adapting a trained network to a few polygons."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from groundshift.classes import UNCHANGED, class_key
from groundshift.detection.detector import Scene
from groundshift.detection.learning.held_out import held_out_accuracy
from groundshift.detection.learning.lessons import NONE, Lesson, Lessons
from groundshift.models.card import ModelCard
from groundshift.models.catalogue import build_network
from groundshift.models.inference import as_input, best_device, fast_precision, predict_tiles, ready
from groundshift.models.network import Network
from groundshift.terminal import tracked
from groundshift.training.optimiser import make_optimiser, set_rates
from groundshift.training.schedule import learning_rate_factor

_SIDE, _CROP = 256, 192  # px: what is kept round a label, and what one step sees of it
_STEPS, _STEPS_WITHOUT_HELD_OUT = 120, 80
_BATCH = 4
_LEARNING_RATE, _WEIGHT_DECAY = 5e-4, 0.01
_DOUBT = 0.2  # that unlabelled ground is unchanged: it caps the loss of a pixel that is not
_WEIGHTS = (1, 1, 1, 1.5)  # of changed, unchanged, ring and unlabelled pixels


def inherited_rows(old: Sequence[str], new: Sequence[str]) -> list[int]:
    """For each new class, the old one to start from: its namesake, or else the first kind of change."""
    values = {class_key(name): value for value, name in enumerate(old)}
    return [UNCHANGED, *(values.get(class_key(name), 1) for name in new[1:])]


def with_classes(network: Network, card: ModelCard, classes: Sequence[str]) -> Network:
    settings, rows = asdict(network.settings), inherited_rows(card.classes, classes)
    with torch.device("meta"):  # the tensors that grow with the classes are the classifier's
        larger = build_network(card.architecture, len(card.classes) + 1, settings, pretrained=False).state_dict()
    adapted = build_network(card.architecture, len(classes), settings, pretrained=False)
    weights = network.state_dict()
    adapted.load_state_dict({key: own if own.shape == larger[key].shape else own[rows] for key, own in weights.items()})
    return ready(adapted)


def adapt(network: Network, lessons: Lessons, scene: Scene) -> dict[str, Any]:
    """Trains it in place, and returns its accuracy on the quarter of the labels that it learns last."""
    crops = _read_crops(lessons, scene)
    lessons.check()
    held_out = lessons.folds() == 0
    rng, parameters = np.random.default_rng(0), network.adaptable_parameters()
    network.requires_grad_(False)
    for parameter in parameters:
        parameter.requires_grad_()
    optimiser = make_optimiser(network, _LEARNING_RATE, _WEIGHT_DECAY)
    by_label: dict[int, list[int]] = {label: [] for label in range(len(lessons.values))}
    for number, crop in enumerate(crops):
        for label in crop[6][crop[6] != NONE].unique().tolist():
            by_label[label].append(number)
    accuracy: dict[str, Any] = {}
    for step in tracked(range(_STEPS), "Adapting the model", _STEPS):
        if step == _STEPS_WITHOUT_HELD_OUT:
            tested = {label: crops[own[0]] for label, own in by_label.items() if own and held_out[label]}
            accuracy = _accuracy(network, lessons, tested)
        hidden = held_out & (step < _STEPS_WITHOUT_HELD_OUT)
        usable = np.array([bool(own) for own in by_label.values()]) & ~hidden
        chances = usable / np.bincount(lessons.values, usable).clip(1)[lessons.values]  # equal for each class
        labels = rng.choice(len(chances), _BATCH, p=chances / chances.sum())
        batch = torch.stack([_crop(crops[rng.choice(by_label[label])], label, rng) for label in labels])
        set_rates(optimiser, learning_rate_factor(step / _STEPS, 0.1))
        optimiser.zero_grad()
        _loss(network, batch.to(best_device()), lessons.values, hidden).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimiser.step()
    return accuracy


def _read_crops(lessons: Lessons, scene: Scene) -> list[Tensor]:
    """Every label is read, so that its faults are named, but only as many are kept as the steps can use."""
    places, crops = np.random.default_rng(0).permutation(lessons.places()), []
    room = np.full(len(lessons.classes), _STEPS * _BATCH / len(lessons.classes))
    for place in tracked(places, "Reading the labels", len(places)):
        top, left = (place.astype(int) - _SIDE // 2).clip(0, np.maximum(np.subtract(scene.grid.shape, _SIDE), 0))
        if lesson := lessons.read((slice(top, top + _SIDE), slice(left, left + _SIDE))):
            values = np.unique(lessons.values[np.unique(lesson.inside[lesson.inside != NONE])])
            if (room[values] > 0).any():
                room[values] -= 1
                crops.append(_layers(lesson))
    return crops


def _layers(lesson: Lesson) -> Tensor:
    """Both dates' bands, then `inside`, `ring` and `unlabelled`: one tensor turns and crops as one."""
    layers = [*lesson.patch.before, *lesson.patch.after, lesson.inside, lesson.ring, lesson.unlabelled]
    return torch.from_numpy(np.stack(layers).astype(np.int16))


def _crop(layers: Tensor, label: int, rng: np.random.Generator) -> Tensor:
    pixels = (layers[6] == label).nonzero().numpy()
    top, left = (rng.choice(pixels) - rng.integers(_CROP // 8, _CROP * 7 // 8, 2)).clip(0, _SIDE - _CROP)
    crop = layers[:, top : top + _CROP, left : left + _CROP].rot90(int(rng.integers(4)), (1, 2))
    return crop.flip(2) if rng.random() < 0.5 else crop


def _loss(network: Network, batch: Tensor, values: NDArray[np.intp], hidden: NDArray[np.bool_]) -> Tensor:
    with fast_precision(batch.device):
        logits = network(*(as_input(date.byte(), batch.device) for date in (batch[:, :3], batch[:, 3:6])))
    table = torch.tensor([*np.where(hidden, NONE, values), NONE], device=batch.device)  # NONE is the last index
    target, in_ring = table[batch[:, 6].long()], table[batch[:, 7].long()] != NONE
    right = logits.log_softmax(1).gather(1, target.clamp(min=UNCHANGED)[:, None])[:, 0]
    doubted = (_DOUBT + (1 - _DOUBT) * right.exp()).log()
    terms = (right[target > 0], right[target == UNCHANGED], doubted[in_ring], doubted[batch[:, 8] > 0])
    return -torch.stack([weight * term.mean() for weight, term in zip(_WEIGHTS, terms, strict=True) if len(term)]).sum()


def _accuracy(network: Network, lessons: Lessons, crops: dict[int, Tensor]) -> dict[str, Any]:
    owners, predicted = [np.zeros(0, int)], [np.zeros(0, int)]
    for label, crop in crops.items():
        [probabilities] = predict_tiles(network, [(crop[:3].byte().numpy(), crop[3:6].byte().numpy())])
        predicted.append(probabilities.argmax(0)[crop[6].numpy() == label])
        owners.append(np.full(len(predicted[-1]), label))
    return held_out_accuracy(lessons.classes, lessons.values, np.concatenate(owners), np.concatenate(predicted))
