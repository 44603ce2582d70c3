"""Builds the scenes on which the few-label and no-label settings are chosen, from training and validation splits.

usage: validation_scenes.py DATA OUTPUT

Each folder holds before.tif, after.tif, truth.tif, classes.json and labels.geojson. The polygons are drawn from the
truth by this script: along the outline, loosely round it, or well inside it.
"""

import json
import sys
from pathlib import Path

import numpy as np
import rasterio
import shapely
from PIL import Image
from rasterio import features, warp
from scipy import ndimage

from groundshift.datasets.dataset import open_dataset

CRS = "EPSG:32614"
# name: data set, split, pairs, columns, pixel size in metres, ways of drawing
MOSAICS = {
    "suburb": ("levir-cd", "train", [1, 2], 2, 0.5, ("exact", "loose")),
    "tsunami": ("xbd", "train", [15, 1], 2, 0.5, ("exact", "loose")),
    "cropland": ("clcd", "val", range(0, 120, 20), 3, 1, ("exact", "inside")),
    "seasons": ("cdd", "train", range(12), 4, 0.5, ("exact", "inside")),
}


def mosaic(data, name, split, numbers, columns):
    dataset = open_dataset(data / name, "after")
    pairs = [dataset.load(dataset.splits[split][number]) for number in numbers]
    layers = [[getattr(pair, layer) for pair in pairs] for layer in ("before", "after", "target")]
    return [np.block([tiles[first : first + columns] for first in range(0, len(pairs), columns)]) for tiles in layers]


def sentinel(folder):
    """OSCD's pair, with its 13 bands at 10 m."""
    truth = (np.asarray(Image.open(folder / "cm.png").convert("L")) > 127).astype(np.uint8)

    def band(path):
        with rasterio.open(path) as file:
            return file.read(1, out_shape=truth.shape, resampling=rasterio.enums.Resampling.cubic)

    return [*(np.stack([band(path) for path in sorted((folder / f"imgs_{n}").glob("*.tif"))]) for n in (1, 2)), truth]


def draw(truth, style, side, rng):
    """Yields a class and a polygon in pixels: 12 for each class of change, and 24 unchanged."""
    for value in sorted(set(np.unique(truth).tolist()) - {0, 255}):
        depth = ndimage.distance_transform_edt(truth == value)
        mask = depth > min(12, np.percentile(depth[depth > 0], 50)) if style == "inside" else depth > 0
        regions = [shapely.geometry.shape(shape) for shape, _ in features.shapes(mask.astype(np.uint8), mask)]
        regions = [region for region in regions if region.area >= side**2 / 20]
        for number in rng.permutation(len(regions))[:12]:
            region = regions[number] & regions[number].representative_point().buffer(side, cap_style="square")
            yield value, region.convex_hull.buffer(side / 10) if style == "loose" else region
    clear = np.argwhere(ndimage.minimum_filter(truth == 0, side + 2, mode="constant"))
    for row, column in clear[rng.choice(len(clear), 24)]:
        yield 0, shapely.Point(column, row).buffer(side // 2, cap_style="square")


def write_scene(folder, before, after, truth, pixel_m, style):
    folder.mkdir(parents=True, exist_ok=True)
    transform = rasterio.Affine(pixel_m, 0, 500_000, 0, -pixel_m, 3_350_000)
    for name, values in (("before", before), ("after", after), ("truth", truth[None])):
        count, height, width = values.shape
        with rasterio.open(
            folder / f"{name}.tif", "w", "GTiff", width, height, count, CRS, transform, values.dtype
        ) as f:
            f.write(values)
    classes = {value: f"change {value}" if value else "unchanged" for value in range(truth[truth < 255].max() + 1)}
    labels = []
    for value, shape in draw(truth, style, 48 if pixel_m < 5 else 10, np.random.default_rng(0)):
        placed = shapely.transform(shape, lambda x, y: transform @ (x, y), interleaved=False)
        geometry = warp.transform_geom(CRS, "EPSG:4326", placed)
        labels.append({"type": "Feature", "properties": {"class": classes[value]}, "geometry": geometry})
    (folder / "classes.json").write_text(json.dumps(classes))
    (folder / "labels.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": labels}))


if __name__ == "__main__":
    data, output = map(Path, sys.argv[1:])
    for scene, (*source, pixel_m, styles) in MOSAICS.items():
        for style in styles:
            write_scene(output / f"{scene}-{style}", *mosaic(data, *source), pixel_m, style)
    write_scene(output / "sentinel-exact", *sentinel(data / "as-delivered/sentinel2-bands"), 10, "exact")
