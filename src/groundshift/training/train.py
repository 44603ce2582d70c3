"""The `train` command."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from importlib.util import find_spec
from math import isfinite
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from groundshift.datasets.dataset import Dataset, open_dataset
from groundshift.datasets.holdout import train_and_validation
from groundshift.datasets.layouts import Sample
from groundshift.errors import GroundshiftError
from groundshift.files import locked
from groundshift.models.card import ModelCard, model_fingerprint, read_card
from groundshift.models.catalogue import build_network
from groundshift.models.custom import ModelClass, model_name
from groundshift.models.inference import best_device
from groundshift.models.network import Network
from groundshift.models.permission import allow_class
from groundshift.models.precision import has_bf16
from groundshift.settings import as_list
from groundshift.stretch import COLOURS
from groundshift.terminal import say
from groundshift.training.crops import Crops
from groundshift.training.distillation import Teacher
from groundshift.training.distributed import broadcast_value, init_distributed
from groundshift.training.fine_tuning import network_to_fine_tune
from groundshift.training.fit import fit
from groundshift.training.job import Job
from groundshift.training.recipe import Recipe, load_recipe
from groundshift.training.run_folder import Run
from groundshift.training.schedule import Budget
from groundshift.training.state import Progress
from groundshift.training.validation import validation_subset

_INT8_FROM_MINUTES = 10  # shorter runs skip the int8 trial, which takes about a minute


def train(
    dataset: str | PathLike[str],
    output: str | PathLike[str],
    *,
    model: ModelClass | None = None,
    from_run: str | PathLike[str] | None = None,
    bands: str | Sequence[int | str] | None = None,
    backbone: str | None = None,
    recipe: str | Path = "default",
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    target: str = "after",
    pixel_size: float | None = None,
    teacher: str | PathLike[str] | None = None,
    model_class: ModelClass | None = None,
    int8: bool | None = None,
    overwrite: bool = False,
) -> Run:
    """Train a network on a folder of labelled pairs. The same call resumes a run that was stopped.

    `model` is one of our networks, or a class of your own. `from_run` is a trained model to fine-tune.
    `bands` are those to learn from: by default, all. `model_class` names the class of a teacher of your own.
    `pixel_size` is the images' in metres, for files that do not say. `detect` resamples scenes to it.
    `teacher` is a trained model to distil. `int8` is whether to try it for `detect`: by default, after a long run.
    """
    started = time.monotonic()
    init_distributed()
    name, earlier = model_name(model) if model else None, read_card(Path(from_run)) if from_run else None
    allow_class(model_class)
    settings = load_recipe(recipe, name or (earlier.architecture if earlier else None), backbone)
    if earlier and settings.model != earlier.architecture:
        raise GroundshiftError(
            f"{from_run} is a {earlier.architecture}, and fine-tuning cannot make it a {settings.model}. Leave out "
            "--model, or distil it with --teacher."
        )
    if earlier and backbone:
        raise GroundshiftError(f"Fine-tuning takes all its weights from {from_run}. Leave out --backbone.")
    budget = make_budget(epochs, minutes, settings.epochs)
    if pixel_size is not None and not 0.001 <= pixel_size <= 10_000:
        raise GroundshiftError(f"--pixel-size is the side of a pixel in metres, such as 0.5, not {pixel_size:g}.")
    known = earlier.dataset_bands if earlier and bands is None else ()
    data = open_dataset(Path(dataset), target, None if bands is None else as_list(bands), known)
    for role, folder in (("the teacher", teacher), ("the model to start from", from_run)):
        if folder is not None and Path(folder).resolve() == Path(output).resolve():
            raise GroundshiftError(f"{output} holds {role}. Choose another folder for the new model.")
    teacher_model = None if teacher is None else Teacher(Path(teacher), data.classes, data.bands)
    budget = replace(budget, tries_int8=int8 is not False and (minutes or 0) >= _INT8_FROM_MINUTES)
    run, start = Run(Path(output)), Path(from_run) if from_run else None
    return train_on(data, run, settings, budget, seed, overwrite, started, pixel_size, teacher_model, int8, start)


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
    teacher_model: Teacher | None = None,
    int8: bool | None = False,
    start: Path | None = None,
) -> Run:
    processes = init_distributed()
    if not 0 <= seed < 2**32:
        raise GroundshiftError(f"The seed {seed} is out of range. Use 0 to {2**32 - 1}.")
    training, validation = train_and_validation(data)
    held_out = "" if "val" in data.splits else " held out of train"
    say(f"{len(training)} training pairs, {len(validation)} validation pairs{held_out}.")
    say(f"Masks: {data.encoding.describe()}.")
    if data.bands != COLOURS:
        say(f"Bands: {', '.join(data.bands)}.")
    crops = Crops(data, training, recipe, seed)
    _check_classes(data, crops, validation)

    torch.manual_seed(seed)
    if start:
        network = network_to_fine_tune(start, data.classes, data.bands, recipe.network)
    else:
        network = build_network(recipe.model, len(data.classes), recipe.network, bands=len(data.bands))
    recipe = replace(recipe, network=asdict(network.settings))
    card = ModelCard(
        architecture=recipe.model,
        settings=recipe.network,
        classes=data.classes,
        normalisation=network.normalisation(),
        tile=recipe.tile,
        bands=data.bands,
        look=data.look(training),
        pixel_size_m=pixel_size or data.pixel_size_m(training),
        target=data.target,
    )
    plan = {
        "recipe": asdict(recipe),
        "budget": {"epochs": budget.epochs, "minutes": budget.minutes},
        "teacher": teacher_model and teacher_model.sha256,
        "started_from": start and model_fingerprint(start),
        "bands": None if data.bands == COLOURS else data.bands,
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
    job = Job(data, crops, validation, recipe, budget, card, seed, teacher_model)
    with locked(run.folder) if processes.is_main_process else nullcontext():
        if processes.is_main_process:
            run.begin(plan, overwrite)
        if broadcast_value(processes.is_main_process and "outcome" in run.record):
            say(f"{run.folder} has already finished this run.")
        else:
            progress = fit(network, job, run, started)
            if processes.is_main_process:
                run.finish(_outcome(progress, job, processes.num_processes))
        processes.wait_for_everyone()
        if processes.is_main_process and int8 is not False:
            _try_int8(run, job, asked=bool(int8))
    if read_card(run.folder).collapsed:
        say('This model has collapsed: it answers "unchanged" nearly everywhere. Train longer, or add examples.')
    return run


def _outcome(progress: Progress, job: Job, processes: int) -> dict[str, Any]:
    device = best_device()
    return {
        "steps": progress.step,
        "epochs": progress.log[-1]["epoch"],
        "seconds": round(progress.seconds, 1),
        "device": f"{device.type}, {'bf16' if has_bf16(device) else 'fp32'}, {torch.get_num_threads()} threads",
        "processes": processes,
        "best": progress.best,
        "validated_on": [sample.name for sample in validation_subset(job.validation, progress.validation_pairs)],
    }


def _try_int8(run: Run, job: Job, asked: bool) -> None:
    outcome = run.record["outcome"]
    long_enough = (job.budget.minutes or outcome["seconds"] / 60) >= _INT8_FROM_MINUTES
    if read_card(run.folder).int8 or not (asked or long_enough):
        return
    if not job.card.suits_onnx:
        say(f"`detect` runs {job.card.architecture} in PyTorch, so int8 was not tried.")
        return
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript", "platformdirs"))):  # as on a bare GPU machine
        say("ONNX Runtime is not installed, so int8 was not tried. Repeat this command where it is, to try it.")
        return
    from groundshift.training.int8 import decide_int8

    samples = validation_subset(job.validation, len(outcome["validated_on"]))
    decide_int8(run.folder, job, samples, outcome["best"]["validation"])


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
