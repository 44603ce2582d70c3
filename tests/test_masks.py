"""However a mask is stored, it gives the same target or a message that names the file."""

import json

import numpy as np
import pytest
from helpers import CLASSES, black_and_white, planted_pair, save, save_geotiff, write_pairs
from PIL import Image

from groundshift import GroundshiftError
from groundshift.datasets.dataset import open_dataset

MASK = planted_pair(0)[2]
CHANGED = (MASK > 0).astype(np.uint8)
COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255)], np.uint8)


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    return image


def dataset(root, *masks, suffix=".png", classes=None, write=save):
    write_pairs(root, [f"p{number}" for number in range(len(masks))])
    for number, mask in enumerate(masks):
        (root / f"label/p{number}.png").unlink()
        write(root / f"label/p{number}{suffix}", mask)
    if classes:
        (root / "classes.json").write_text(json.dumps(classes), encoding="utf-8-sig")
    return open_dataset(root)


def targets(data):
    return np.stack([data.load(sample).target for sample in data.split("train")])


@pytest.mark.parametrize(
    ("mask", "suffix"),
    [
        (CHANGED, ".png"),
        (CHANGED * 255, ".png"),
        (CHANGED * 255, ".jpg"),
        (CHANGED * 255, ".tif"),
        (CHANGED.astype(np.uint16), ".png"),
        (CHANGED.astype(np.float32), ".tif"),
        (CHANGED.astype(bool), ".png"),
        (CHANGED.astype(bool), ".tif"),
        (np.dstack([CHANGED] * 3), ".png"),
        (np.dstack([CHANGED * 255] * 3), ".jpg"),
        (Image.fromarray(CHANGED * 255).convert("RGBA"), ".png"),
        (Image.fromarray(CHANGED * 255).convert("P"), ".png"),
        (COLOURS[CHANGED], ".png"),
        (with_palette(CHANGED, COLOURS), ".png"),
        (with_palette(CHANGED, COLOURS), ".tif"),
        (with_palette(1 - CHANGED, [(255, 255, 255), (0, 0, 0)]), ".png"),
        (with_palette(1 - CHANGED, [(255, 0, 0), (0, 0, 0)]), ".png"),
    ],
)
@pytest.mark.parametrize("classes", [None, ["unchanged", "flooded"]])
def test_binary_encodings(tmp_path, mask, suffix, classes):
    data = dataset(tmp_path, mask, suffix=suffix, classes=classes)
    assert data.classes == tuple(classes or ("unchanged", "changed"))
    assert np.array_equal(targets(data)[0], CHANGED)


@pytest.mark.parametrize(
    ("mask", "classes"),
    [
        (MASK, CLASSES),
        (MASK, {"1": "red roof", "2": " blue  tent"}),
        (MASK * 10 + 5, {"25": "blue tent", "5": "No change", "15": "red roof"}),
        (with_palette(MASK, COLOURS), CLASSES),
        (
            with_palette(2 - MASK, COLOURS[::-1]),
            {"#000000": "unchanged", "#FF0000": "red roof", "#0000ff": "blue tent"},
        ),
        (COLOURS[MASK], {"#000000": "unchanged", "#FF0000": "red roof", "#0000ff": "blue tent"}),
    ],
)
def test_named_classes(tmp_path, mask, classes):
    data = dataset(tmp_path, mask, classes=classes)
    assert data.classes == tuple(CLASSES)
    assert np.array_equal(targets(data)[0], MASK)


def test_palettes_that_differ_from_file_to_file_are_read_by_colour(tmp_path):
    white, black = (255, 255, 255), (0, 0, 0)
    data = dataset(tmp_path, with_palette(CHANGED, [black, white]), with_palette(1 - CHANGED, [white, black]))
    assert np.array_equal(targets(data), [CHANGED, CHANGED])


def test_255_is_decided_for_the_set_not_the_file(tmp_path):
    assert targets(dataset(tmp_path / "binary", CHANGED * 255, CHANGED * 255)).max() == 1
    assert np.array_equal(targets(dataset(tmp_path / "indices", CHANGED, CHANGED * 255)), [CHANGED, CHANGED * 255])


@pytest.mark.parametrize(
    ("dtype", "changed", "nodata"), [("uint8", 255, 7), ("uint8", 1, 255), ("int16", 1, -9999), ("float32", 1, np.nan)]
)
def test_declared_nodata_is_unknown(tmp_path, dtype, changed, nodata):
    mask, expected = CHANGED.astype(dtype) * changed, CHANGED.copy()
    mask[:5], expected[:5] = nodata, 255
    data = dataset(tmp_path, mask, suffix=".tif", write=lambda path, mask: save_geotiff(path, mask, nodata=nodata))
    assert np.array_equal(targets(data)[0], expected)


def test_255_declared_as_nodata_is_never_change(tmp_path):
    data = dataset(tmp_path, CHANGED * 255, write=lambda path, mask: save(path, mask, transparency=255))
    assert np.array_equal(targets(data)[0], CHANGED * 255)


@pytest.mark.parametrize(
    ("stray", "named"), [((0, 255, 0), "colour #00ff00"), (128, "value 128"), (7, "value 7"), (1, "value 1")]
)
def test_a_stray_pixel_is_named_with_its_file(tmp_path, stray, named):
    spoiled = np.dstack([black_and_white(MASK)] * 3)
    spoiled[0, 0] = stray
    with pytest.raises(GroundshiftError, match=rf"p1.png holds the {named} in 1 px"):
        dataset(tmp_path, black_and_white(MASK), spoiled)


@pytest.mark.parametrize(
    ("mask", "suffix", "classes", "message"),
    [
        (COLOURS[MASK], ".png", None, "classes.json"),
        (MASK * 2, ".png", CLASSES, "the value 4"),
        (MASK * 127, ".jpg", None, "patches of grey"),
        (COLOURS[MASK], ".jpg", None, "JPEG mask with colours"),
        (CHANGED * np.float32(0.7), ".tif", None, "not a class"),
        (MASK, ".png", ["red roof", "blue tent"], 'no class called "unchanged"'),
        (MASK, ".png", {"unchanged": 0}, "does not name classes"),
        (MASK, ".png", {"red": "roof"}, "'red' is not a mask value"),
        (MASK, ".png", ["unchanged", *map(str, range(200))], "Name 2 to 100"),
    ],
)
def test_ambiguous_masks_are_refused(tmp_path, mask, suffix, classes, message):
    with pytest.raises(GroundshiftError, match=message):
        dataset(tmp_path, mask, suffix=suffix, classes=classes)
