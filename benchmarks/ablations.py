"""Both papers' ablations, and our readings of MSCANet, on a shrunken copy of a data set, so that a CPU can run them.

Usage: ablations.py DATASET WORK tripath-dino|mscanet [doubled]
       ablations.py DATASET WORK readings
"""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import groundshift
from groundshift.training.recipe import load_recipe

SEEDS = 3
SIDES = {"tripath-dino": 192, "mscanet": 128, "readings": 256}  # of the images, in pixels
READINGS_RECIPE = 'model = "mscanet"\nepochs = 6\ncrop = 128\n[network]\nwidth = 8\n'
READINGS = {  # each continues that recipe
    "our default": "",
    "no class weights": "[loss]\ncross_entropy = 1\ndice = 1\nweigh_classes = false",
    "one token for each 32 px": "token_grid = 4",
    "separable tokens": "separable_tokens = true",
    "PCM after attention": 'pcm = "after"',
}


def resized(dataset: Path, copy: Path, side: int) -> Path:
    """For a data set of square images in SPLIT/FOLDER/FILE, whose masks are in `label`."""
    for path in dataset.glob("*/*/*"):
        if not (target := copy / path.relative_to(dataset).with_suffix(".png")).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            method = Image.Resampling.NEAREST if path.parent.name == "label" else Image.Resampling.BOX
            Image.open(path).resize((side, side), method).save(target, compress_level=1)
    return copy


def print_curve(name: str, runs: list[Path]) -> None:
    """The runs' mean validation F1 in each fifth of the epochs, and of their best checkpoints."""
    logs = [csv.DictReader((run / "log.csv").read_text(encoding="utf-8-sig").splitlines()) for run in runs]
    curves = 100 * np.array([[float(row["val_f1"]) for row in log if row["val_f1"]] for log in logs])
    fifths = (f"{part.mean():.1f}" for part in np.array_split(curves, 5, axis=1))
    print(f"{name}: validation F1 by fifth", *fifths, f"best {curves.max(1).mean():.1f}")


def ablation(data: Path, work: Path, model: str, recipe: Path) -> None:
    table = groundshift.benchmark(data, work / model, models=model, seeds=SEEDS, recipes=recipe, ablate=True)
    print(table.markdown)
    for first in sorted((table.folder / "runs").glob("*-seed0")):
        variant = first.name.removesuffix("-seed0")
        print_curve(variant, list(first.parent.glob(f"{variant}-seed*")))


def doubled(data: Path, work: Path, model: str, recipe: Path) -> None:
    """A decaying learning rate flattens any curve, so convergence is also checked by a schedule twice as long."""
    epochs = 2 * load_recipe(recipe).epochs
    run = groundshift.train(data, work / f"{model}-doubled", recipe=recipe, epochs=epochs, int8=False)
    print_curve(run.folder.name, [run.folder])


def readings(data: Path, work: Path) -> None:
    """On the validation split alone, since they choose a default."""
    for name, settings in READINGS.items():
        (recipe := work / f"{name}.toml").write_text(READINGS_RECIPE + settings)
        run = groundshift.train(data, work / name, recipe=recipe, int8=False)
        scores = run.record["outcome"]["best"]["validation"]
        print(name, *(f"{metric} {100 * scores[metric]:.1f}" for metric in ("precision", "recall", "f1")), flush=True)


if __name__ == "__main__":
    dataset, work, study = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    data = resized(dataset, work / f"data-{SIDES[study]}", SIDES[study])
    if study == "readings":
        readings(data, work)
    else:
        run_study = doubled if sys.argv[4:] == ["doubled"] else ablation
        run_study(data, work, study, Path(__file__).with_name("recipes") / f"{study}-ablation.toml")
