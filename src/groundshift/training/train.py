"""The `train` command."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from math import isfinite
from os import PathLike
from pathlib import Path

import torch

from groundshift.datasets.dataset import Dataset, open_dataset
from groundshift.datasets.holdout import train_and_validation
from groundshift.datasets.layouts import Sample
from groundshift.errors import GroundshiftError
from groundshift.files import claimed
from groundshift.models.catalogue import build_network
from groundshift.models.checkpoint import ModelCard, read_card
from groundshift.models.inference import best_device, has_bf16
from groundshift.models.network import Network
from groundshift.terminal import say
from groundshift.training.crops import Crops
from groundshift.training.loop import Job, fit, validation_subset
from groundshift.training.recipe import Recipe, load_recipe
from groundshift.training.run_folder import Run
from groundshift.training.schedule import Budget


def train(
    dataset: str | PathLike[str],
    output: str | PathLike[str],
    *,
    model: str | None = None,
    backbone: str | None = None,
    recipe: str | Path = "default",
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    target: str = "after",
    pixel_size: float | None = None,
    overwrite: bool = False,
) -> Run:
    """Train a network on a folder of labelled pairs. The same call resumes a run that was stopped.

    `pixel_size` is the images' in metres, for files that do not say. `detect` resamples scenes to it.
    """
    started = time.monotonic()
    settings = load_recipe(recipe, model, backbone)
    budget = make_budget(epochs, minutes, settings.epochs)
    if pixel_size is not None and not 0.001 <= pixel_size <= 10_000:
        raise GroundshiftError(f"--pixel-size is the side of a pixel in metres, such as 0.5, not {pixel_size:g}.")
    data = open_dataset(Path(dataset), target)
    return train_on(data, Run(Path(output)), settings, budget, seed, overwrite, started, pixel_size)


def make_budget(epochs: int | None, minutes: float | None, default_epochs: int) -> Budget:
    if epochs is not None and minutes is not None:
        raise GroundshiftError("Give --epochs or --minutes, not both.")
    if any(amount is not None and not (amount > 0 and isfinite(amount)) for amount in (epochs, minutes)):
        raise GroundshiftError("--epochs and --minutes must be above 0.")
    return Budget(None, minutes) if minutes else Budget(epochs or default_epochs, None)


def train_on(
    data: Dataset,
    run: Run,
    recipe: Recipe,
    budget: Budget,
    seed: int,
    overwrite: bool,
    started: float,
    pixel_size: float | None = None,
) -> Run:
    if not 0 <= seed < 2**32:
        raise GroundshiftError(f"The seed {seed} is out of range. Use 0 to {2**32 - 1}.")
    training, validation = train_and_validation(data)
    held_out = "" if "val" in data.splits else " held out of train"
    say(f"{len(training)} training pairs, {len(validation)} validation pairs{held_out}.")
    say(f"Masks: {data.encoding.describe()}.")
    crops = Crops(data, training, recipe, seed)
    _check_classes(data, crops, validation)

    torch.manual_seed(seed)
    network = build_network(recipe.model, len(data.classes), recipe.network)
    recipe = replace(recipe, network=asdict(network.settings))
    card = ModelCard(
        architecture=recipe.model,
        settings=recipe.network,
        classes=data.classes,
        normalisation=network.normalisation(),
        tile=recipe.tile,
        look=data.look(training),
        pixel_size_m=pixel_size or data.pixel_size_m(training),
        target=data.target,
    )
    plan = {
        "recipe": asdict(recipe),
        "budget": asdict(budget),
        "seed": seed,
        "frozen_weights": _frozen_fingerprint(network),
        "classes": data.classes,
        "target": data.target,
        "pixel_size": card.pixel_size_m,
        "mask_values": data.encoding.describe(),
        "train_split": data.fingerprint(training),
        "validation_split": data.fingerprint(validation),
        "held_out": [sample.name for sample in validation] if held_out else [],
    }
    with claimed(run.folder):
        run.begin(plan, overwrite)
        if "outcome" in run.record:
            say(f"{run.folder} has already finished this run.")
        else:
            progress = fit(network, Job(data, crops, validation, recipe, budget, card, seed), run, started)
            device = best_device()
            outcome = {
                "steps": progress.step,
                "epochs": progress.log[-1]["epoch"],
                "seconds": round(progress.seconds, 1),
                "device": f"{device.type}, {'bf16' if has_bf16(device) else 'fp32'}, {torch.get_num_threads()} threads",
                "best": progress.best,
                "validated_on": [sample.name for sample in validation_subset(validation, progress.validation_pairs)],
            }
            run.finish(outcome)
    if read_card(run.folder).collapsed:
        say('This model has collapsed: it answers "unchanged" nearly everywhere. Train longer, or add examples.')
    return run


def _check_classes(data: Dataset, crops: Crops, validation: Sequence[Sample]) -> None:
    pixels = crops.class_pixels.sum(0)
    if not pixels[0] or not pixels[1:].any():
        raise GroundshiftError(
            f"The training masks in {data.root} have no {'changed' if pixels[0] else 'unchanged'} pixel. "
            "Check their values, and that their nodata value is not a class."
        )
    if absent := [name for name, count in zip(data.classes, pixels, strict=True) if not count]:
        say(f"No training pixel has the class {', '.join(absent)}: the model cannot learn it.")
    if not any(data.class_pixels(sample)[1:].any() for sample in validation):
        say("The validation pairs show no change, so they cannot rank checkpoints: the last one is kept.")


def _frozen_fingerprint(network: Network) -> str:
    """A resumed run reloads these from the backbone's file, which may have been replaced."""
    digest = hashlib.sha256()
    for parameter in network.parameters():
        if not parameter.requires_grad:
            digest.update(parameter.contiguous().numpy().data)
    return digest.hexdigest()[:16]
