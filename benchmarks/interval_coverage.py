"""How often the shown interval holds the true area, and how wide it is against a simple random sample's.

usage: interval_coverage.py SCENE RESULT [SCENE RESULT ...]

SCENE holds truth.tif and classes.json, and RESULT is `detect`'s folder for it. The truth answers each point. Where
it is unknown, the ground is left out, since no true area is known there.
"""

import json
import sys
from pathlib import Path

import numpy as np
import rasterio
from scipy import stats

from groundshift.results.checks.design import DEFAULT_POINTS, allocate, make_strata, pixel_strata
from groundshift.results.checks.estimates import estimate
from groundshift.results.result import Result

SAMPLES = 2000


def exact_width(share):
    """The expected width of Clopper and Pearson's interval."""
    hits, n = np.arange(DEFAULT_POINTS + 1), DEFAULT_POINTS
    low = np.nan_to_num(stats.beta.ppf(0.025, hits, n - hits + 1), nan=0)
    high = np.nan_to_num(stats.beta.ppf(0.975, hits + 1, n - hits), nan=1)
    return stats.binom.pmf(hits, n, share) @ (high - low)


def simulate(scene, result):
    with rasterio.open(scene / "truth.tif") as file:
        truth = file.read(1)
    classes, known = result.classes, truth != 255
    values = np.zeros(256, int)
    for value, name in json.loads((scene / "classes.json").read_text()).items():
        values[int(value)] = classes.index(name) if name in classes else 1
    numbers = pixel_strata(result.read_change(), result.read_confidence(), len(classes), result.grid.pixel_size_m)
    table = np.histogram2d(numbers[known], values[truth[known]], [range(257), range(len(classes) + 1)])[0].astype(int)
    strata = make_strata(classes, table.sum(1), table.sum(1))
    table, rng = table[list(strata)], np.random.default_rng(0)
    sizes = allocate([*strata.values()], DEFAULT_POINTS)
    ranges = []
    for _ in range(SAMPLES):
        counts = np.array([rng.multivariate_hypergeometric(row, size) for row, size in zip(table, sizes, strict=True)])
        ranges.append([(own["low"], own["high"]) for own in estimate([*strata.values()], counts, 2000)["classes"]])
    for value, name in list(enumerate(classes))[1:]:
        (low, high), true = np.array(ranges)[:, value].T, table[:, value].sum()
        covered = np.mean((low <= true) & (true <= high))
        width = np.mean(high - low) / table.sum() / exact_width(true / table.sum())
        print(f"{scene.name:16} {name:14} {true / table.sum():6.1%} true, covered {covered:.1%}, width {width:.2f}")


if __name__ == "__main__":
    for scene, folder in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        simulate(Path(scene), Result(Path(folder)))
