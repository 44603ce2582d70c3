"""Tiny generated data in the real formats."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data sets are not beside the checkout")
CLASSES = ["unchanged", "red roof", "blue tent"]
TINY_TRAINING = "crop = 64\ntile = 128\nbatch_size = 4\nlearning_rate = 1e-2\n"
UTM = {"crs": "EPSG:32636", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 3_500_000)}


def planted_pair(seed, height=64, width=64):
    """Dull ground on which one red and one blue square appear in every 64 px cell."""
    rng = np.random.default_rng(seed)
    before = rng.integers(70, 130, (height, width, 3), np.uint8)
    after = before + rng.integers(0, 10, before.shape, np.uint8)
    mask = np.zeros((height, width), np.uint8)
    for top in range(0, height, 64):
        for left in range(0, width, 64):
            halves = rng.permutation([0, 32])
            for value, colour in ((1, (230, 30, 30)), (2, (30, 30, 230))):
                y, x = top + rng.integers(0, 44), left + halves[value - 1] + rng.integers(0, 12)
                after[y : y + 20, x : x + 20], mask[y : y + 20, x : x + 20] = colour, value
    return before, after, mask


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def save_geotiff(path, values, **profile):
    """`values` is (H, W) or (H, W, bands)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    bands = np.atleast_3d(values).transpose(2, 0, 1)
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **(UTM | profile)) as file:
        file.write(bands)
    return path


def write_pairs(folder, names, subfolders=("before", "after", "label"), encode=lambda mask: mask, first_seed=0):
    """Returns each name's mask of classes."""
    masks = {}
    for seed, name in enumerate(names, first_seed):
        before, after, masks[name] = planted_pair(seed)
        for subfolder, image in zip(subfolders, (before, after, encode(masks[name])), strict=True):
            save(folder / subfolder / f"{name}.png", image)
    return masks


def black_and_white(mask):
    return np.where(mask > 0, 255, 0).astype(np.uint8)


def command(*arguments):
    return [sys.executable, "-m", "groundshift", *map(str, arguments)]


def run_python(code, *arguments):
    finished = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout
