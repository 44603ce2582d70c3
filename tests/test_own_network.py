"""A user's own class, and fine-tuning."""

import json
import shutil
from dataclasses import replace

import onnx
import pytest
import torch
from helpers import CLASSES, TINY_TRAINING, planted_pair, save_geotiff

import groundshift
from groundshift import GroundshiftError
from groundshift.models import custom
from groundshift.models.card import read_card
from groundshift.models.catalogue import build_network
from groundshift.models.checkpoint import save_checkpoint
from groundshift.training.fine_tuning import network_to_fine_tune

NAME = "own_network:Tiny"


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    (path := tmp_path_factory.mktemp("own") / "own.toml").write_text(f"{TINY_TRAINING}[network]\nwidth = 24\n")
    return path


@pytest.fixture(scope="module")
def own(tmp_path_factory, squares, recipe):
    return groundshift.train(squares, tmp_path_factory.mktemp("run"), model=NAME, recipe=recipe, epochs=25).folder


def test_every_command_takes_the_class_and_none_imports_it_unasked(own, squares, recipe, cli, tmp_path, monkeypatch):
    before, after, truth = planted_pair(500, 128, 192)
    dates = save_geotiff(tmp_path / "a.tif", before), save_geotiff(tmp_path / "b.tif", after)
    commands = {
        ("evaluate", own, squares, "--json"): "--model",
        ("export", own, "-o", tmp_path / "own.onnx"): "--model",
        ("detect", *dates, "-o", tmp_path / "out", "--model", own): "--model-class",
        ("train", squares, "-o", tmp_path / "more", "--from", own, "--epochs", 1): "--model",
    }
    for command, flag in commands.items():
        with monkeypatch.context() as patch:
            patch.setattr(custom, "_named", {})
            with monkeypatch.context() as strict:
                strict.setattr(custom, "resolve_name", None)
                assert (refused := cli(*command)).code == 2 and "name the class again" in refused.err
            assert (finished := cli(*command, flag, NAME)).code == 0
        assert "--json" not in command or json.loads(finished.out)["fscd"] > 0.8
    assert groundshift.score(tmp_path / "out/change.tif", save_geotiff(tmp_path / "truth.tif", truth)).fscd > 0.8
    assert [each.name for each in onnx.load(tmp_path / "own.onnx").graph.input] == ["before", "after"]
    table = groundshift.benchmark(squares, tmp_path / "table", models=NAME, recipes=recipe, epochs=1)
    assert f"| {NAME}" in table.markdown


def test_load_model_gives_the_module(own):
    network = groundshift.load_model(own, model_class=NAME)
    before, after, truth = map(torch.from_numpy, planted_pair(7))
    mapped = network(*(image.permute(2, 0, 1)[None] / 255 for image in (before, after))).argmax(1)[0]
    assert not network.training and network.module.head.in_channels == 48 and (mapped == truth).float().mean() > 0.95


def test_one_logit_is_the_log_odds_of_change():
    name, images = custom.model_name("own_network:OneLogit"), torch.rand(2, 1, 3, 32, 32)
    network = build_network(name, 2, {})
    assert torch.allclose(network(*images).softmax(1)[:, 1:], network.module(*images).sigmoid())
    with pytest.raises(GroundshiftError, match=r"must return logits \(B, 3"):
        build_network(name, 3, {})(*images)
    with pytest.raises(GroundshiftError, match="takes no `bands`"):
        build_network(name, 2, {}, bands=4)
    with pytest.raises(GroundshiftError, match="cannot be built"):
        build_network(name, 2, {"depth": 3})


@pytest.mark.parametrize(("name", "cause"), [("absent:Net", "cannot be imported"), ("os:getcwd", "not a subclass")])
def test_what_is_no_module_is_refused(name, cause):
    with pytest.raises(GroundshiftError, match=cause):
        custom.model_name(name)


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
    with pytest.raises(GroundshiftError, match=f"`{name}` = .* needs other weights"):
        network_to_fine_tune(trained.folder, CLASSES, read_card(trained.folder).bands, {name: value})


def test_fine_tuning_refuses_another_backbone_of_the_same_shape(tmp_path, trained):
    settings, card = {"backbone": "resnet18.a1_in1k"}, read_card(trained.folder)
    network = build_network("stnet", len(CLASSES), settings, pretrained=False)
    save_checkpoint(tmp_path, network, replace(card, architecture="stnet", settings=settings))
    with pytest.raises(GroundshiftError, match="needs other weights"):
        network_to_fine_tune(tmp_path, CLASSES, card.bands, {"backbone": "resnet18.tv_in1k"})


def test_fine_tuning_starts_where_the_model_stood(trained, squares, tmp_path):
    data = shutil.copytree(squares, tmp_path / "data")
    (data / "classes.json").write_text(json.dumps([*CLASSES[:2], "camp"]))
    (tmp_path / "slow.toml").write_text(TINY_TRAINING.replace("1e-2", "1e-6"))
    options = {"from_run": trained, "recipe": tmp_path / "slow.toml", "epochs": 1}
    run = groundshift.train(data, tmp_path / "run", **options)
    assert read_card(run.folder).classes[2] == "camp" and groundshift.evaluate(run, data).classes[1].f1 > 0.7
    with pytest.raises(GroundshiftError, match="cannot make it a bit"):
        groundshift.train(data, tmp_path / "other", model="bit", **options)
    with pytest.raises(GroundshiftError, match="holds the model to start from"):
        groundshift.train(data, trained, overwrite=True, **options)
