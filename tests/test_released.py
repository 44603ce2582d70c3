"""What users stored with a release still opens whole.

Each archive in `released/` was written by that release, from synthetic images. It is never made anew.
"""

import json
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import shapely
import torch
from app import label, reviewing
from helpers import TINY_TRAINING
from safetensors.torch import load_file

import groundshift
from groundshift.models.card import WEIGHTS_NAME, model_fingerprint, read_card
from groundshift.models.checkpoint import load_checkpoint, load_weights, write_tensors
from groundshift.models.few_label import FewLabel
from groundshift.results.result import Result


@pytest.fixture
def released(tmp_path):
    for path in Path(__file__).with_name("released").glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(tmp_path)
    return tmp_path


def seeded(name, shape):
    """Weights follow from their names, so the archive need hold only those."""
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    return torch.as_tensor(values / np.prod(shape[1:]) ** 0.5 if len(shape) > 1 else 0.5 + 0.1 * np.abs(values)).float()


@torch.no_grad()
def answers(folder):
    shapes = json.loads((folder / "shapes.json").read_text())
    write_tensors(folder / WEIGHTS_NAME, {name: seeded(name, shape) for name, shape in shapes.items()})
    dates = seeded("dates", [2, 3, 64, 64]).mul(100).sigmoid()
    if folder.name == "few-label":
        network = FewLabel.of(read_card(folder))
        del network.scene
        load_weights(network, folder)
        levels = [*network.vit(dates, (4, 2)), *network.cnn(dates)[::-1]]
        logits = network.classify(levels, seeded("spectral", [14, 64, 64])[None], torch.zeros(1, 1, 64, 64))
        return logits[0, :, ::16, ::16].flatten().tolist()
    return load_checkpoint(folder)[0](dates[:1], dates[1:])[0, :, ::16, ::16].flatten().tolist()


@pytest.mark.parametrize(
    "name", ["tripath-dino", "mscanet", "swift", "fc-siam-diff", "snunet", "bit", "changeformer", "few-label"]
)
def test_a_checkpoint_gives_the_same_answers(released, name):
    folder = released / "models" / name
    assert answers(folder) == pytest.approx(json.loads((folder / "answers.json").read_text()), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("name", ["colour", "grey-and-coarse"])
def test_a_model_from_labels_is_migrated_and_gives_its_map(released, name):
    """The archive has its head, and the map that 0.2.0 made with it. Its backbones follow from their names."""
    folder = released / "from-labels" / name
    shapes, model = json.loads((folder / "shapes.json").read_text()), folder / "model"
    weights = {key: seeded(key, shape) for key, shape in shapes.items()} | load_file(folder / "head.safetensors")
    write_tensors(model / WEIGHTS_NAME, weights)
    stored, dates = model_fingerprint(model), (folder / "before.tif", folder / "after.tif")
    result = groundshift.detect(*dates, folder / "out", model=model)
    change, confidence = np.load(folder / "map.npy")
    assert len(np.unique(change)) == 4 and np.mean(result.read_change() == change) > 0.995
    assert np.abs(result.read_confidence().astype(int) - confidence).mean() < 0.5 and model_fingerprint(model) == stored

    with pytest.raises(groundshift.GroundshiftError, match="migrated-model"):
        groundshift.export(model, folder / "model.onnx")
    migrated = result.folder / "migrated-model"
    assert groundshift.explain(migrated, *dates, folder / "why")
    if name == "colour":  # through ONNX Runtime, and one conversion is enough
        assert np.mean(groundshift.detect(*dates, folder / "again", model=migrated).read_change() == change) > 0.995


def test_a_reviewed_result_keeps_its_labels_decisions_and_answers(released):
    stored, dates = Result(released / "out").summary, (released / "before.tif", released / "after.tif")
    options = {"spectral": True, "imagery": False, "credit": "synthetic"}
    assert groundshift.detect(*dates, released / "out", **options).summary == stored
    with reviewing(released / "out") as app:
        work = app.get("work")
        assert [record["class"] for record in work["label"].values()] == ["détruit", "unchanged"]
        assert [record["class"] for record in work["decision"].values()] == ["détruit"] and len(work["answer"]) == 30
        rewritten = app.settled().summary
        for key in ("classes", "map_sha256", "inputs", "settings"):
            assert rewritten[key] == stored[key]
        for now, then in zip(rewritten["check"]["classes"], stored["check"]["classes"], strict=True):
            assert (now["estimate"], now["mapped"]) == pytest.approx((then["estimate"], then["mapped"]), abs=0.01)

        app.change("label", "more", label("unchanged", (1, 1, 5, 5)))
        app.change("decision", *work["decision"], None)
        assert app.get("work")["label"].items() >= work["label"].items()
        assert app.settled().summary["check"]["usable"] == stored["check"]["usable"]


@pytest.mark.parametrize(
    ("name", "classes"), [("taught", ["new roof"] * 2 + ["unchanged"] * 4), ("plain-images", ["change", "unchanged"])]
)
def test_what_was_reviewed_in_0_2_keeps_its_place_on_the_map(released, name, classes):
    """`taught` was mapped with --labels, of which the app then deleted one. `plain-images` has no georeferencing."""
    stored = (result := Result(released / name / "out")).summary
    decided = result.read_change()
    with reviewing(result.folder) as app:
        work = app.get("work")
        assert [record["class"] for record in work["label"].values()] == classes and len(work["answer"]) == 30
        bounds = [shapely.geometry.shape(record["geometry"]).bounds for record in work["label"].values()]
        assert [*bounds[0], *bounds[-1]] == pytest.approx([10, 10, 34, 30, 95, 40, 110, 55], abs=0.01)
        rewritten = app.settled()
        assert np.array_equal(rewritten.read_change(), decided) and not decided[65, 40]
        for now, then in zip(rewritten.summary["check"]["classes"], stored["check"]["classes"], strict=True):
            assert now["estimate"] == pytest.approx(then["estimate"])

        app.change("label", "more", label("unchanged", (1, 1, 5, 5)))
        labels = app.get("work")["label"]
        assert labels.items() > work["label"].items()
        assert shapely.geometry.shape(labels["more"]["geometry"]).bounds == pytest.approx((1, 1, 5, 5), abs=0.01)
        app.change("decision", *work["decision"], None)
        assert app.settled().read_change()[65, 40] == 1


def test_its_answers_outlive_a_map_that_replaces_the_one_that_they_were_for(released):
    dates = released / "before.tif", released / "after.tif"
    summary = groundshift.detect(*dates, released / "out", spectral=True, min_area=5000, overwrite=True).summary
    assert summary["check"]["answered"] == 30 and not summary["earlier_checks"]


def test_its_stacked_decisions_become_the_last_one(released):
    content = json.loads((path := released / "out/review/decisions.json").read_text("utf-8"))
    content["decisions"].append(content["decisions"][0] | {"was": "détruit", "class": "camp"})
    path.write_text(json.dumps(content))
    with reviewing(released / "out") as app:
        assert [(record["was"], record["class"]) for record in app.get("work")["decision"].values()] == [
            ("change", "camp")
        ]


def test_its_answers_on_buildings_stay_with_those_buildings(released):
    """Every fifth footprint lies outside the area of interest, and is no longer numbered."""
    groundshift.review(folder := released / "buildings/out", export_sample=released / "sample.csv")
    with reviewing(folder) as app:
        found = (result := app.settled()).buildings()
    assert list(found.ref[found["class"] == "change"]) == [1, 2, 13] and set(found.graded_by) == {"answer"}
    assert list(found.ref[found.model_class == "change"]) == [1, 2, 3] and len(found) == 12
    assert [zone["classes"][1]["estimate"] for zone in result.summary["zones"]] == [2, 1]


def test_a_run_and_a_benchmark_from_before_the_later_settings_are_finished(squares, tmp_path):
    (tmp_path / "small.toml").write_text(TINY_TRAINING)
    options = {"models": "fc-siam-diff", "epochs": 1, "recipes": tmp_path / "small.toml"}
    first = groundshift.benchmark(squares, tmp_path / "out", **options)
    later = {"contrastive", "blur", "jpeg", "optimiser", "bands", "started_from", "by_pair", "intervals"}
    for path in (tmp_path / "out/protocol.json", *tmp_path.glob("out/runs/*/run.json")):

        def earlier(table):
            return {
                key: value
                for key, value in table.items()
                if key not in later | ({"noise"} if "flips" in table else set())
            }

        path.write_text(json.dumps(json.loads(path.read_text(), object_hook=earlier)))
    assert groundshift.benchmark(squares, tmp_path / "out", **options).rows == first.rows
