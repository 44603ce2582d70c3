"""`train --from`."""

import json
import logging
import shutil
from dataclasses import asdict, replace

import pytest
import torch
from helpers import CLASSES, TINY_TRAINING

import groundshift
from groundshift import GroundshiftError
from groundshift.models import custom
from groundshift.models.card import read_card
from groundshift.models.catalogue import build_network
from groundshift.models.checkpoint import save_checkpoint
from groundshift.stretch import COLOURS
from groundshift.training.fine_tuning import network_to_fine_tune

SWAPPED = [CLASSES[0], CLASSES[2], CLASSES[1]]


@pytest.fixture
def saved(tmp_path, trained):
    def save(model):
        name = custom.model_name(model)
        network = build_network(name, len(CLASSES), {}, pretrained=False).eval()
        card = replace(read_card(trained.folder), architecture=name, settings=asdict(network.settings))
        save_checkpoint(tmp_path, network, card)
        return network

    return save


@pytest.mark.parametrize("model", ["stanet", "own_network:Unusual"])
@pytest.mark.parametrize("classes", [CLASSES, SWAPPED])
def test_the_answers_follow_the_classes_on_whichever_axes_they_lie(saved, tmp_path, model, classes):
    images = torch.rand(2, 1, 3, 64, 64)
    earlier, now = saved(model)(*images), network_to_fine_tune(tmp_path, classes, COLOURS).eval()(*images)
    assert torch.allclose(now[:, [*map(classes.index, CLASSES)]], earlier, atol=1e-4)


def test_weights_that_cannot_follow_the_classes_are_named(saved, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    earlier = saved("own_network:Shuffled")
    assert network_to_fine_tune(tmp_path, CLASSES, COLOURS).module[0].weight.equal(earlier.module[0].weight)
    assert "anew" not in caplog.text
    network_to_fine_tune(tmp_path, SWAPPED, COLOURS)
    assert "start anew: module.0.weight, module.0.bias" in caplog.text


def test_fixed_outputs_are_not_relabelled(saved, tmp_path):
    saved("own_network:Fixed")
    with pytest.raises(GroundshiftError, match="its outputs stay"):
        network_to_fine_tune(tmp_path, SWAPPED, COLOURS)
    network_to_fine_tune(tmp_path, [*CLASSES[:2], "camp"], COLOURS)


def test_fine_tuning_keeps_each_known_class_whatever_its_value(trained):
    images, bands = torch.rand(2, 1, 3, 64, 64), read_card(trained.folder).bands
    earlier = groundshift.load_model(trained)(*images)
    now = network_to_fine_tune(trained.folder, ["unchanged", "Blue Tent", "crater", "red roof"], bands).eval()(*images)
    assert torch.allclose(now[:, [0, 3, 1]], earlier, atol=1e-5)
    assert torch.allclose(now[:, 2], earlier[:, 1:].mean(1), atol=1e-5)


def test_fine_tuning_may_change_a_setting_that_needs_no_other_weights(trained, squares, tmp_path):
    earlier = read_card(trained.folder).settings
    stride = 8 if earlier["vit_stride"] == 16 else 16
    network = f"[network]\nvit_stride = {stride}\nwidth = {earlier['width']}\n"
    (recipe := tmp_path / "finer.toml").write_text(TINY_TRAINING.replace("1e-2", "1e-9") + network)
    run = groundshift.train(squares, tmp_path / "run", from_run=trained, recipe=recipe, epochs=1)
    assert read_card(run.folder).settings == earlier | {"vit_stride": stride}
    for old, new in zip(*(groundshift.load_model(each).parameters() for each in (trained, run)), strict=True):
        assert torch.allclose(old, new, atol=1e-5)


@pytest.mark.parametrize(("name", "value"), [("width", 64), ("mlha", False)])
def test_fine_tuning_refuses_a_setting_that_needs_other_weights(trained, name, value):
    with pytest.raises(GroundshiftError, match=f"`{name}` needs other weights"):
        network_to_fine_tune(trained.folder, CLASSES, read_card(trained.folder).bands, {name: value})


def test_fine_tuning_refuses_another_backbone_of_the_same_shape(saved, tmp_path):
    saved("stnet")
    with pytest.raises(GroundshiftError, match="needs other weights"):
        network_to_fine_tune(tmp_path, CLASSES, COLOURS, {"backbone": "resnet18.tv_in1k"})


def test_fine_tuning_starts_where_the_model_stood(trained, squares, tmp_path):
    data = shutil.copytree(squares, tmp_path / "data")
    (data / "classes.json").write_text(json.dumps([*CLASSES[:2], "camp"]))
    (tmp_path / "slow.toml").write_text(TINY_TRAINING.replace("1e-2", "1e-6"))
    options = {"from_run": trained, "recipe": tmp_path / "slow.toml", "epochs": 1}
    run = groundshift.train(data, tmp_path / "run", **options)
    assert read_card(run.folder).classes[2] == "camp" and groundshift.evaluate(run, data).classes[1].f1 > 0.7
    with pytest.raises(GroundshiftError, match="cannot make it a bit"):
        groundshift.train(data, tmp_path / "other", model="bit", **options)
    with pytest.raises(GroundshiftError, match="Leave out --backbone"):
        groundshift.train(data, tmp_path / "other", backbone="resnet18", **options)
    with pytest.raises(GroundshiftError, match="holds the model to start from"):
        groundshift.train(data, trained, overwrite=True, **options)
