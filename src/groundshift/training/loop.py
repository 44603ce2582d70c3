"""The one training loop."""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils.data import DataLoader

from groundshift.datasets.dataset import Dataset
from groundshift.datasets.layouts import Sample
from groundshift.errors import GroundshiftError
from groundshift.evaluation.metrics import Scores, compute_scores, confusion_matrix
from groundshift.evaluation.predictions import predict_samples
from groundshift.models.checkpoint import ModelCard, save_checkpoint
from groundshift.models.inference import as_input, has_bf16
from groundshift.models.network import Network
from groundshift.terminal import progress_bar, say
from groundshift.training.crops import Crops
from groundshift.training.curves import LOGGED_SCORES, plot_curves, write_log
from groundshift.training.losses import total_loss
from groundshift.training.recipe import Recipe
from groundshift.training.run_folder import Run
from groundshift.training.schedule import Budget, learning_rate_factor, settling_batches
from groundshift.training.state import Progress, load_state, save_state

SAVE_EVERY_SECONDS = 20  # the most work that a kill can lose
_LOG_EVERY_STEPS = 20


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    crops: Crops
    validation: Sequence[Sample]
    recipe: Recipe
    budget: Budget
    card: ModelCard
    seed: int


def fit(network: Network, job: Job, run: Run, started: float) -> Progress:
    """Train from the run's saved state, if any, to the end of the budget. `started` is on the monotonic clock."""
    accelerator = Accelerator()
    device, recipe = accelerator.device, job.recipe
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _optimiser(network, recipe)
    if run.state_path.exists():
        progress = load_state(run.state_path, network, optimiser)
        say(f"Resuming at step {progress.step} ({progress.done:.0%}).")
    else:
        progress = _plan_validation(network, job)
    started -= progress.seconds
    model, optimiser = accelerator.prepare(network, optimiser)
    class_weights = _class_weights(job.crops).to(device)
    steps_per_epoch = ceil(job.crops.per_epoch / recipe.batch_size)
    batches = _batches(job, progress.step, device)
    losses: list[float] = []
    saved = time.monotonic()

    with progress_bar() as bar:
        task = bar.add_task("Training", total=1)
        while progress.done < 1:
            step_started = time.monotonic()
            images, target = next(batches)
            torch.manual_seed(job.seed + progress.step)  # dropout repeats after a resume
            learning_rate = recipe.learning_rate * learning_rate_factor(progress.done, recipe.warmup)
            for group in optimiser.param_groups:
                group["lr"] = learning_rate

            model.train()
            with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device)):
                logits = model(*as_input(images, device).unbind(1))
            loss = total_loss(logits, target.to(device), recipe.loss, class_weights)
            if not loss.isfinite():
                raise GroundshiftError(f"Training diverged at step {progress.step}. Lower the recipe's learning_rate.")
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()

            losses.append(loss.item())
            progress.step += 1
            progress.training_seconds += time.monotonic() - step_started
            progress.seconds = time.monotonic() - started
            progress.done = max(progress.done, job.budget.done(progress, steps_per_epoch))
            bar.update(task, completed=progress.done, description=f"Training, loss {fmean(losses):.3f}")

            validating = progress.done >= (progress.validations + 1) / progress.validations_planned
            if validating or progress.step % _LOG_EVERY_STEPS == 0:
                row = {
                    "step": progress.step,
                    "epoch": round(progress.step / steps_per_epoch, 3),
                    "seconds": round(progress.seconds, 1),
                    "learning_rate": learning_rate,
                    "loss": round(fmean(losses), 5),
                }
                progress.log.append(row)
                losses.clear()
            if validating:
                bar.update(task, description="Validating")
                if progress.done >= 1 and (count := settling_batches(progress.step)):
                    _settle_batch_norm(network, itertools.islice(batches, count), device)
                _validate_and_keep_best(network, job, run, progress)
                progress.seconds = time.monotonic() - started
            if validating or time.monotonic() - saved > SAVE_EVERY_SECONDS:
                save_state(run.state_path, network, optimiser, progress)
                write_log(run.log_path, progress.log)
                saved = time.monotonic()
    return progress


def _optimiser(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [parameter for parameter in trainable if parameter.ndim > 1]},
        {"params": [parameter for parameter in trainable if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=recipe.weight_decay)


def _class_weights(crops: Crops) -> Tensor:
    """For cross-entropy. The root of the inverse frequency: the full inverse floods a map with false change."""
    pixels = crops.class_pixels.sum(0)
    return torch.from_numpy(np.sqrt(pixels.max() / pixels.clip(pixels.max() / 400))).float()


def _batches(job: Job, first_step: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    size = job.recipe.batch_size
    indices = (list(range(step * size, (step + 1) * size)) for step in itertools.count(first_step))
    # On a CPU the network needs every core; a GPU would wait for one loading process.
    workers = min(8, os.cpu_count() or 1) if device.type == "cuda" and os.name == "posix" else 0
    return iter(DataLoader(job.crops, batch_sampler=indices, num_workers=workers))


@torch.no_grad()
def _settle_batch_norm(network: Network, batches: Iterator[tuple[Tensor, Tensor]], device: torch.device) -> None:
    """Its running means follow the last few small batches, which can tip a whole map towards or away from change."""
    network.eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().reset_running_stats()
            layer.momentum = None  # a plain mean
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device)):
        for images, _ in batches:
            network(*as_input(images, device).unbind(1))


def _validation_scores(network: Network, job: Job, pairs: int) -> Scores:
    predictions = predict_samples(network, job.dataset, validation_subset(job.validation, pairs), job.card.tile)
    confusion = sum(confusion_matrix(each.classes, each.pair.target, len(job.card.classes)) for each in predictions)
    return compute_scores(confusion, job.card.classes)


def validation_subset(samples: Sequence[Sample], pairs: int) -> list[Sample]:
    return [samples[index] for index in sorted(np.random.default_rng(0).permutation(len(samples))[:pairs])]


def _plan_validation(network: Network, job: Job) -> Progress:
    seconds_per_pair = 0.0
    if job.budget.minutes:
        for _ in range(2):  # the first pass pays for warming up
            began = time.monotonic()
            _validation_scores(network, job, 1)
            seconds_per_pair = time.monotonic() - began + 1e-3
    times, pairs = job.budget.plan_validation(len(job.validation), seconds_per_pair)
    if pairs < len(job.validation):
        say(f"To fit the time, validation uses a seeded {pairs} of its {len(job.validation)} pairs.")
    return Progress(validations_planned=times, validation_pairs=pairs, validation_seconds=pairs * seconds_per_pair)


def _validate_and_keep_best(network: Network, job: Job, run: Run, progress: Progress) -> None:
    began = time.monotonic()
    scores = _validation_scores(network, job, progress.validation_pairs)
    progress.log[-1] |= {f"val_{name}": round(getattr(scores, name), 5) for name in LOGGED_SCORES}
    # Fscd is F1 for two classes, and also needs the right class for more. A tie goes to the later weights.
    if progress.best is None or scores.fscd >= progress.best["validation"]["fscd"]:
        save_checkpoint(run.folder, network, replace(job.card, collapsed=scores.collapsed))
        progress.best = {"step": progress.step, "validation": scores.as_dict()}
    plot_curves(run.curves_path, progress.log, progress.best["step"], multi_class=len(job.card.classes) > 2)
    progress.validations += 1
    progress.validation_seconds = time.monotonic() - began
    kept = ", kept" if progress.best["step"] == progress.step else ""
    say(f"Epoch {progress.log[-1]['epoch']:.1f}: validation F1 {scores.f1:.3f}, Fscd {scores.fscd:.3f}{kept}")
