"""The `evaluate` command."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from PIL import Image

from groundshift.datasets.dataset import Dataset, open_dataset
from groundshift.datasets.holdout import train_and_validation
from groundshift.datasets.layouts import Sample, split_name
from groundshift.errors import GroundshiftError
from groundshift.evaluation.bootstrap import scores_over_pairs
from groundshift.evaluation.figures import draw_confusion, error_map
from groundshift.evaluation.matching import Matching, any_change, by_name, shared_kinds
from groundshift.files import clear_for_writing
from groundshift.metrics import Scores, confusion_matrix
from groundshift.models.card import read_card
from groundshift.models.checkpoint import load_checkpoint
from groundshift.models.custom import ModelClass
from groundshift.models.inference import best_device
from groundshift.models.permission import allow_class
from groundshift.terminal import tracked
from groundshift.training.predictions import predict_samples
from groundshift.training.run_folder import Run


def evaluate(
    run: str | PathLike[str],
    dataset: str | PathLike[str],
    *,
    split: str = "test",
    noise: float = 0,
    tta: bool = False,
    plots: str | PathLike[str] | None = None,
    model_class: ModelClass | None = None,
    overwrite: bool = False,
) -> Scores:
    """Score a trained model on one split, at full resolution and tiled as `detect` tiles a scene.

    `tta` averages the probabilities over four quarter turns of each tile.
    `plots` is a folder for the confusion matrix and each pair's error map.
    """
    check_noise(noise)
    allow_class(model_class)
    card = read_card(Path(run))
    data, split = open_dataset(Path(dataset), card.target, bands=card.dataset_bands), split_name(split)
    if plots is None:
        return evaluate_on(Path(run), data, split, noise, tta=tta)
    drawn = _samples(Run(Path(run)), data, split)
    clear_for_writing(Path(plots), ["confusion.png", "errors/*-errors.png"], overwrite)
    scores = evaluate_on(Path(run), data, split, noise, Path(plots), drawn, tta)
    draw_confusion(Path(plots) / "confusion.png", scores)
    return scores


def check_noise(noise: float) -> None:
    if not 0 <= noise <= 1:
        raise GroundshiftError(
            f"--noise is a deviation on images scaled 0 to 1, such as 0.1. {noise:g} is outside that."
        )


def error_map_path(folder: Path, sample: Sample) -> Path:
    return folder / "errors" / f"{sample.name}-errors.png"


def evaluate_on(
    run: Path,
    data: Dataset,
    split: str,
    noise: float,
    plots: Path | None = None,
    drawn: Sequence[Sample] = (),
    tta: bool = False,
) -> Scores:
    samples, to_draw = _samples(Run(run), data, split), set(drawn)
    network, card = load_checkpoint(run)
    matching = _match_classes(card.classes, data)
    names = matching.names
    confusions = []
    predictions = predict_samples(network.to(best_device()), data, samples, card.tile, noise, tta)
    for each in tracked(predictions, "Evaluating", len(samples)):
        predicted, truth = matching.predicted[each.classes], matching.true[each.pair.target]
        confusions.append(confusion_matrix(predicted, truth, len(names)))
        if plots and each.sample in to_draw:
            path = error_map_path(plots, each.sample)
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(error_map(predicted, truth).transpose(1, 2, 0)).save(path)
    protocol = {
        "split": split if split in data.splits else "held out of train",
        "split_hash": data.fingerprint(samples),
        "pairs": len(samples),
        "tile": card.tile,
        "noise": noise,
    }
    if tta:
        protocol["tta"] = "four quarter turns"
    if data.target == "transitions":
        protocol["sek"] = "transitions"
    return scores_over_pairs(confusions, names, protocol)


def _samples(run: Run, data: Dataset, split: str) -> list[Sample]:
    if split != "val" or split in data.splits:
        return data.split(split)
    # A set that has grown since would be split anew, and training pairs be scored.
    held_out = set(run.record["plan"]["held_out"] if run.record_path.exists() else ())
    return [sample for sample in data.split("train") if sample.name in held_out] or train_and_validation(data)[1]


def _match_classes(model: Sequence[str], data: Dataset) -> Matching:
    if shared_kinds(model, data.classes) == len(data.classes) - 1:
        return by_name(model, data.classes, first=model)
    if 2 in (len(model), len(data.classes)):
        return any_change()
    raise GroundshiftError(
        f"The model knows the classes {', '.join(model)}, but {data.root} has {', '.join(data.classes)}. "
        "Give the model's names to the data set's values in its classes.json."
    )
