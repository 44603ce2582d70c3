"""Fitting a network for `train`: it feeds the training loop, and validates, logs and saves between steps."""

import itertools
import os
import time
from collections.abc import Iterator
from math import ceil
from statistics import fmean

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils.data import DataLoader

from groundshift.errors import GroundshiftError
from groundshift.models.backbone import round_frozen_weights
from groundshift.models.inference import as_input
from groundshift.models.network import Network
from groundshift.models.precision import fast_precision
from groundshift.terminal import progress_bar, say
from groundshift.threads import cores
from groundshift.training.crops import Crops
from groundshift.training.curves import write_log
from groundshift.training.distributed import broadcast_value, init_distributed
from groundshift.training.job import Job
from groundshift.training.loop import training_loop
from groundshift.training.losses import total_loss
from groundshift.training.optimiser import make_optimiser
from groundshift.training.run_folder import Run
from groundshift.training.schedule import batch_norm_batches, pause_within
from groundshift.training.state import Progress, load_state, save_state
from groundshift.training.validation import plan_validation, validate_and_keep_best

SAVE_EVERY_SECONDS = 20  # the most work that a kill can lose
_LOG_EVERY_STEPS = 20
_LARGEST_CLASS_WEIGHT = 20  # a judgement: it keeps a nearly absent class from dominating the loss


def fit(network: Network, job: Job, run: Run, started: float) -> Progress:
    """Train from the run's saved state, if any, to the end of the budget. `started` is on the monotonic clock."""
    processes = init_distributed()
    accelerator = Accelerator(cpu=processes.device.type == "cpu")
    device, recipe = accelerator.device, job.recipe
    network.place(device)
    round_frozen_weights(network, device)
    if job.teacher:
        job.teacher.teach(network, device)
    optimiser = make_optimiser(network, recipe.learning_rate, recipe.weight_decay, recipe.optimiser)
    if run.state_path.exists():
        progress = load_state(run.state_path, network, optimiser)
        if progress.processes not in (None, processes.num_processes):  # a step would mean another number of crops
            raise GroundshiftError(
                f"{run.folder} was begun with {progress.processes} processes. Resume it with as many."
            )
        say(f"Resuming at step {progress.step} ({progress.done:.0%}).")
        started = time.monotonic() - progress.seconds
    else:
        progress = plan_validation(network, job)
    progress.processes = processes.num_processes
    model, optimiser = accelerator.prepare(network, optimiser)
    class_weights = _class_weights(job.crops).to(device) ** recipe.loss.weigh_classes
    steps_per_epoch = ceil(job.crops.per_epoch / (recipe.batch_size * processes.num_processes))
    batches = _batches(job, progress.step, device)
    losses: list[float] = []
    saved = time.monotonic()

    def next_loss() -> Tensor:
        images, target = next(batches)
        torch.manual_seed(job.seed + progress.step)  # dropout repeats after a resume
        model.train()
        before, after = as_input(images, device).unbind(1)
        with fast_precision(device):
            logits = model(before, after)
        loss = total_loss(logits, target.to(device), recipe.loss, class_weights)
        return loss + job.teacher.loss(logits, before, after) if job.teacher else loss

    with progress_bar() as bar:
        task, step_started = bar.add_task("Training", total=1), time.monotonic()
        schedule = itertools.takewhile(lambda done: done < 1, (progress.done for _ in itertools.count()))
        for loss, share_of_peak in training_loop(optimiser, next_loss, schedule, recipe.warmup):
            losses.append(loss)
            took = time.monotonic() - step_started
            paused = pause_within(took, usual=progress.training_seconds / max(progress.step, 1))
            started += paused
            progress.step += 1
            progress.training_seconds += took - paused
            progress.seconds = time.monotonic() - started
            progress.done = broadcast_value(max(progress.done, job.budget.done(progress, steps_per_epoch)))
            bar.update(task, completed=progress.done, description=f"Training, loss {fmean(losses):.3f}")

            validating = progress.done >= (progress.validations + 1) / progress.validations_planned
            if validating or progress.step % _LOG_EVERY_STEPS == 0:
                row = {
                    "step": progress.step,
                    "epoch": round(progress.step / steps_per_epoch, 3),
                    "seconds": round(progress.seconds, 1),
                    "learning_rate": share_of_peak * recipe.learning_rate,
                    "loss": round(fmean(losses), 5),
                }
                progress.log.append(row)
                losses.clear()
            if validating:
                bar.update(task, description="Validating")
                if progress.done >= 1 and (count := batch_norm_batches(progress.step)):
                    _recompute_batch_norm(network, itertools.islice(batches, count), device)
                started += validate_and_keep_best(network, job, run, progress)
                progress.seconds = time.monotonic() - started
            if processes.is_main_process and (validating or time.monotonic() - saved > SAVE_EVERY_SECONDS):
                save_state(run.state_path, network, optimiser, progress)
                write_log(run.log_path, progress.log)
                saved = time.monotonic()
            step_started = time.monotonic()
    return progress


def _class_weights(crops: Crops) -> Tensor:
    """For cross-entropy. The root of the inverse frequency: the full inverse floods a map with false change."""
    pixels = crops.class_pixels.sum(0)
    return torch.from_numpy(np.sqrt(pixels.max() / pixels.clip(pixels.max() / _LARGEST_CLASS_WEIGHT**2))).float()


def _batches(job: Job, first_step: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    size, processes = job.recipe.batch_size, init_distributed()
    numbers = itertools.count(first_step * processes.num_processes + processes.process_index, processes.num_processes)
    indices = (list(range(number * size, (number + 1) * size)) for number in numbers)
    # On a CPU the network needs every core; a GPU would wait for one loading process.
    workers = min(8, cores()) if device.type == "cuda" and os.name == "posix" else 0
    return iter(DataLoader(job.crops, batch_sampler=indices, num_workers=workers))


@torch.no_grad()
def _recompute_batch_norm(network: Network, batches: Iterator[tuple[Tensor, Tensor]], device: torch.device) -> None:
    """Precise batch norm. The running statistics follow the last few small batches, which can bias a whole map."""
    network.eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().reset_running_stats()
            layer.momentum = None  # a plain mean
    with fast_precision(device):
        for images, _ in batches:
            network(*as_input(images, device).unbind(1))
