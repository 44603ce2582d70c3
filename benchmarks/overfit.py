"""Whether each network, at its full size, can learn a few real pairs by heart. It says nothing of their accuracy.

usage: overfit.py DATASET MODEL [MODEL ...]
"""

import sys
from pathlib import Path

import torch

from groundshift.datasets.dataset import open_dataset
from groundshift.metrics import compute_scores, confusion_matrix
from groundshift.models.catalogue import build_network
from groundshift.models.inference import best_device
from groundshift.models.precision import fast_precision
from groundshift.training.loop import training_loop
from groundshift.training.losses import total_loss
from groundshift.training.optimiser import make_optimiser
from groundshift.training.recipe import load_recipe

PAIRS, SIDE, STEPS = 4, 64, 80


def crops(data):
    """From each of the first pairs that has one, a crop of which about a third has changed."""
    for pair in map(data.load, data.split("train")):
        layers = [torch.from_numpy(own) for own in (pair.before, pair.after, pair.target[None])]
        cut = [own.unfold(1, SIDE, SIDE).unfold(2, SIDE, SIDE).flatten(1, 2).transpose(0, 1) for own in layers]
        distance, index = ((cut[2] > 0).float().mean((1, 2, 3)) - 1 / 3).abs().min(0)
        if distance < 0.1:
            yield cut[0][index] / 255, cut[1][index] / 255, cut[2][index, 0]


def overfit(name, classes, before, after, target):
    torch.manual_seed(0)
    recipe, device = load_recipe(model=name), before.device
    (network := build_network(name, len(classes), recipe.network)).place(device)

    def loss():
        with fast_precision(device):
            logits = network(before, after)
        return total_loss(logits, target, recipe.loss, torch.ones(len(classes), device=device))

    optimiser = make_optimiser(network, recipe.learning_rate, recipe.weight_decay, recipe.optimiser)
    list(training_loop(optimiser, loss, (step / STEPS for step in range(STEPS)), recipe.warmup))
    with torch.no_grad():
        mapped = network.eval()(before, after).argmax(1).byte()
    scores = compute_scores(confusion_matrix(mapped.cpu().numpy(), target.cpu().numpy(), len(classes)), classes)
    print(
        f"{name}: {sum(own.numel() for own in network.parameters()) / 1e6:.2f} M, F1 {100 * scores.f1:.1f}", flush=True
    )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    data = open_dataset(Path(sys.argv[1]))
    chosen = [crop for _, crop in zip(range(PAIRS), crops(data), strict=False)]
    for name in sys.argv[2:]:
        overfit(name, data.classes, *(torch.stack(own).to(best_device()) for own in zip(*chosen, strict=True)))
