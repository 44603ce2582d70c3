"""A user's own class."""

import json

import onnx
import pytest
import torch
from helpers import TINY_TRAINING, planted_pair, save_geotiff

import groundshift
from groundshift import GroundshiftError
from groundshift.models import custom
from groundshift.models.catalogue import build_network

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


def test_layers_of_any_kind_train_and_detect(squares, dates, tmp_path):
    (recipe := tmp_path / "muon.toml").write_text(f'{TINY_TRAINING}optimiser = "muon"')
    run = groundshift.train(squares, tmp_path / "run", model="own_network:Unusual", recipe=recipe, epochs=10)
    assert run.record["outcome"]["best"]["validation"]["f1"] > 0.5
    groundshift.detect(*dates, tmp_path / "out", model=run.folder)
    assert (tmp_path / "out/change.tif").exists()
