import json
import shutil

import numpy as np
import pytest
import rasterio
from helpers import CLASSES, SHARED, black_and_white, needs_shared, planted_pair, save, save_geotiff, write_pairs
from PIL import Image

import groundshift
from groundshift import GroundshiftError
from groundshift.evaluation.figures import error_map

MASK = planted_pair(0)[2]


@needs_shared
def test_cgnets_published_predictions(cli):
    scores = json.loads(cli("score", SHARED / "levir-cd-cgnet", SHARED / "levir-cd/test/label", "--json").out)
    assert scores["confusion"] == [[3966359, 12765], [13790, 201390]]
    assert scores["f1"] == pytest.approx(0.938149, abs=1e-6)


def test_folders_are_pooled_not_averaged_and_each_has_its_own_encoding(tmp_path):
    small, large = np.zeros((2, 10, 10), np.uint8)
    small[0, 0], large[:9] = 1, 1
    for name, predicted, true in (("a", 0 * small, small), ("b", large, large)):
        save(tmp_path / f"predicted/{name.upper()}.bmp", predicted)
        save(tmp_path / f"true/{name}.png", true * 255)
    assert groundshift.score(tmp_path / "predicted", tmp_path / "true").f1 == pytest.approx(180 / 181)


def test_the_wrong_class_costs_fscd_and_not_f1(tmp_path):
    (tmp_path / "classes.json").write_text(json.dumps(CLASSES))
    truth = save(tmp_path / "truth.png", MASK)
    scores = groundshift.score(save(tmp_path / "out/map.png", np.where(MASK, 2, 0).astype(np.uint8)), truth)
    assert (scores.f1, scores.fscd) == (1, 0.5)
    assert [entry.name for entry in scores.classes] == CLASSES


@pytest.mark.parametrize(
    ("names", "fscd"), [(("blue tent", "Red_roof"), 1), (("red roof", "blue tent"), 0), (("change",), 1)]
)
def test_a_maps_classes_are_matched_by_name(tmp_path, names, fscd):
    (tmp_path / "classes.json").write_text(json.dumps(CLASSES))
    path = save_geotiff(tmp_path / "out/change.tif", np.array([0, len(names), 1], np.uint8)[MASK], nodata=255)
    with rasterio.open(path, "r+") as file:
        file.update_tags(1, **{f"CLASS_{value}": name for value, name in enumerate(("unchanged", *names))})
    truth = save(tmp_path / "truth.png", MASK)
    assert groundshift.score(path, truth).fscd == fscd
    (tmp_path / "classes.json").write_text('["unchanged", "flood", "fire"]')
    if len(names) > 1:
        with pytest.raises(GroundshiftError, match="but the truth has unchanged, flood, fire"):
            groundshift.score(path, truth)


def test_a_truth_that_skips_a_value(tmp_path):
    truth = save(tmp_path / "truth/mask.png", stored := np.array([0, 2, 3], np.uint8)[MASK])
    (tmp_path / "truth/classes.json").write_text('{"0": "unchanged", "2": "destroyed", "3": "camp"}')
    for values in (stored, MASK):
        assert groundshift.score(save(tmp_path / "map.png", values), truth).fscd == 1
    with pytest.raises(GroundshiftError, match="may be the truth's own"):
        groundshift.score(save(tmp_path / "map.png", stored.clip(0, 2)), truth)


def test_a_255_that_is_named_unknown_is_never_change(tmp_path):
    truth = save(tmp_path / "truth/mask.png", black_and_white(MASK))
    (tmp_path / "truth/classes.json").write_text('{"0": "unchanged", "1": "destroyed", "255": "unknown"}')
    assert groundshift.score(save(tmp_path / "map.png", 0 * MASK), truth).oa == 1


def test_validation_stays_the_runs_own_when_the_set_grows(tmp_path, tiny_recipe):
    write_pairs(tmp_path / "data", [f"b{number}" for number in range(6)])
    run = groundshift.train(tmp_path / "data", tmp_path / "run", recipe=tiny_recipe, epochs=1)
    write_pairs(tmp_path / "data", [f"a{number}" for number in range(8)], first_seed=50)
    scored = groundshift.evaluate(run, tmp_path / "data", split="val").protocol["split_hash"]
    assert scored == run.record["plan"]["validation_split"]


def test_black_and_white_on_either_side_is_scored_as_any_change(tmp_path):
    classes, binary = save(tmp_path / "classes.png", MASK), save(tmp_path / "binary.png", black_and_white(MASK))
    assert groundshift.score(classes, binary).fscd == groundshift.score(binary, classes).fscd == 1


def test_unobserved_pixels_are_left_out_and_counted(tmp_path):
    predicted = np.where(MASK == 2, 255, MASK).astype(np.uint8)
    scores = groundshift.score(save_geotiff(tmp_path / "a.tif", predicted, nodata=255), save(tmp_path / "b.png", MASK))
    assert scores.f1 == 1 and scores.protocol["unmapped_pixels"] == 400


def test_masks_that_do_not_line_up_are_refused(tmp_path):
    truth = save_geotiff(tmp_path / "truth/a.tif", MASK)
    moved = save_geotiff(tmp_path / "moved/b.tif", MASK, transform=rasterio.Affine(0.5, 0, 500_005, 0, -0.5, 3_500_000))
    for prediction, true, message in (
        (moved, truth, "10.0 px apart"),
        (save(tmp_path / "small.png", MASK[:9]), truth, "64x9 px"),
        (moved.parent, truth.parent, "has no partner"),
        (moved.parent, truth, "two masks, or two folders"),
    ):
        with pytest.raises(GroundshiftError, match=message):
            groundshift.score(prediction, true)


def test_evaluate_prints_the_fixed_keys(trained, squares, cli):
    scores = json.loads(cli("evaluate", trained.folder, squares, "--json").out)
    assert all(0.3 < scores[key] <= 1 for key in ("precision", "recall", "f1", "iou", "oa", "miou", "sek", "fscd"))
    assert [entry["name"] for entry in scores["classes"]] == CLASSES
    assert scores["all_unchanged"]["oa"] == 1 - 800 / 64**2


def test_evaluate_matches_classes_by_name(trained, squares, tmp_path):
    expected = groundshift.evaluate(trained, squares)
    shutil.copytree(squares / "test", tmp_path / "test")
    names = ["test0", "test1", "test2"]
    write_pairs(tmp_path / "test", names, encode=np.array([0, 2, 1], np.uint8).__getitem__, first_seed=200)
    (tmp_path / "classes.json").write_text('["unchanged", "Blue tent", "red roof"]')
    assert groundshift.evaluate(trained, tmp_path).confusion == expected.confusion

    (tmp_path / "classes.json").write_text('["unchanged", "flood", "fire"]')
    with pytest.raises(GroundshiftError, match="The model knows the classes"):
        groundshift.evaluate(trained, tmp_path)

    (tmp_path / "classes.json").unlink()
    write_pairs(tmp_path / "test", names, encode=black_and_white, first_seed=200)
    assert groundshift.evaluate(trained, tmp_path).f1 == expected.f1


def test_noise_is_seeded_and_hurts(trained, squares):
    clean, noisy, again = (groundshift.evaluate(trained, squares, noise=sigma) for sigma in (0, 0.5, 0.5))
    assert noisy.confusion == again.confusion and noisy.fscd < clean.fscd
    with pytest.raises(GroundshiftError, match="scaled 0 to 1"):
        groundshift.evaluate(trained, squares, noise=25)


def test_with_test_time_augmentation_a_turned_data_set_scores_the_same(trained, squares, tmp_path, cli):
    turned = shutil.copytree(squares, tmp_path / "turned")
    for path in turned.glob("test/*/*.png"):
        Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path)
    plain = groundshift.evaluate(trained, squares)
    assert plain.confusion != groundshift.evaluate(trained, turned).confusion and "tta" not in plain.protocol
    averaged = groundshift.evaluate(trained, squares, tta=True)
    printed = json.loads(cli("evaluate", trained.folder, turned, "--tta", "--json").out)
    assert np.array_equal(printed["confusion"], averaged.confusion) and "tta" in printed["protocol"]
    assert averaged.fscd > plain.fscd - 0.02


def test_error_maps_have_the_papers_colours():
    predicted, truth = np.array([[[1, 0, 1, 0, 2, 1]], [[1, 0, 0, 1, 1, 255]]], np.uint8)
    colours = error_map(predicted, truth)[:, 0].T.tolist()
    assert colours[:4] == [[255, 255, 255], [0, 0, 0], [255, 0, 0], [0, 255, 0]]
    assert len(set(map(tuple, colours))) == 6


def test_plots_agree_with_the_scores(trained, squares, tmp_path):
    scores = groundshift.evaluate(trained, squares, plots=tmp_path)
    maps = np.stack([np.asarray(Image.open(path)) for path in (tmp_path / "errors").iterdir()])
    assert len(maps) == 3 and (maps == 0).all(-1).sum() == scores.confusion[0][0]
    assert (tmp_path / "confusion.png").is_file()
