"""The `evaluate` command."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from groundshift.classes import BINARY_CLASSES, UNKNOWN
from groundshift.datasets.dataset import Dataset, open_dataset
from groundshift.datasets.holdout import train_and_validation
from groundshift.datasets.layouts import Sample, split_name
from groundshift.errors import GroundshiftError
from groundshift.evaluation.metrics import Scores, compute_scores, confusion_matrix
from groundshift.evaluation.predictions import predict_samples
from groundshift.models.checkpoint import load_checkpoint, read_card
from groundshift.models.inference import best_device
from groundshift.terminal import say, tracked

Table = NDArray[np.uint8]  # from one side's class values to those that are scored


def evaluate(run: str | PathLike[str], dataset: str | PathLike[str], *, split: str = "test") -> Scores:
    """Score a trained model on one split, at full resolution and tiled as `detect` tiles a scene."""
    return evaluate_on(Path(run), open_dataset(Path(dataset), read_card(Path(run)).target), split_name(split))


def evaluate_on(run: Path, data: Dataset, split: str) -> Scores:
    samples = _samples(data, split)
    network, card = load_checkpoint(run)
    names, from_model, from_data = _common_classes(card.classes, data)
    confusion = np.zeros((len(names), len(names)), np.int64)
    predictions = predict_samples(network.to(best_device()), data, samples, card.tile)
    for each in tracked(predictions, "Evaluating", len(samples)):
        confusion += confusion_matrix(from_model[each.classes], from_data[each.pair.target], len(names))
    protocol = {
        "split": split,
        "split_hash": data.fingerprint(samples),
        "pairs": len(samples),
        "tile": card.tile,
    }
    if data.target == "transitions":
        protocol["sek"] = "transitions"
    return compute_scores(confusion, names, protocol)


def _samples(data: Dataset, split: str) -> list[Sample]:
    if split == "val" and split not in data.splits:
        say("This set has no validation split: scoring the part of train that `train` holds out.")
        return train_and_validation(data)[1]
    return data.split(split)


def _common_classes(model: Sequence[str], data: Dataset) -> tuple[Sequence[str], Table, Table]:
    """Classes are matched by name. Where only one side tells kinds of change apart, they count as one."""

    def table(values: Sequence[int]) -> Table:
        return np.array([*values, *[UNKNOWN] * (UNKNOWN + 1 - len(values))], np.uint8)

    values = {name.casefold(): value for value, name in enumerate(model)}
    if all(name.casefold() in values for name in data.classes):
        return model, table(range(len(model))), table([values[name.casefold()] for name in data.classes])
    if 2 in (len(model), len(data.classes)):
        any_change = table([0] + [1] * (UNKNOWN - 1))
        return BINARY_CLASSES, any_change, any_change
    raise GroundshiftError(
        f"The model knows the classes {', '.join(model)}, but {data.root} has {', '.join(data.classes)}. "
        "Give the model's names to the data set's values in its classes.json."
    )
