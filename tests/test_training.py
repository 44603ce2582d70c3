import csv
import json
import shutil
import signal
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import CLASSES, command, planted_pair, run_python, save, write_pairs
from PIL import Image
from safetensors.torch import load_file

import groundshift
from groundshift import GroundshiftError
from groundshift.detection import trained as trained_detector
from groundshift.files import locked
from groundshift.models.checkpoint import load_checkpoint
from groundshift.training import curves, fit, validation
from groundshift.training import train as train_module
from groundshift.training.schedule import Budget


def log_of(run):
    with run.log_path.open() as file:
        return list(csv.DictReader(file))


def assert_same_weights(first, second):
    first, second = (load_file(folder / "model.safetensors") for folder in (first, second))
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_a_run_learns_and_keeps_its_best_validation(trained, squares):
    best = max(float(row["val_fscd"]) for row in log_of(trained) if row["val_fscd"])
    assert groundshift.evaluate(trained, squares, split="val").fscd == pytest.approx(best, abs=2e-3)
    assert groundshift.evaluate(trained, squares).fscd > 0.85
    assert Image.open(trained.curves_path).width > 500
    assert not trained.state_path.exists()


def test_a_checkpoint_describes_itself_and_names_no_path(trained, tiny_recipe):
    text = (trained.folder / "model.json").read_text()
    card = json.loads(text)
    assert (card["format_version"], card["architecture"], card["classes"]) == (1, "tripath-dino", CLASSES)
    assert card["bands"] == ["red", "green", "blue"] and len(card["normalisation"]["backbone.normalise"]["std"]) == 3
    assert tiny_recipe.parents[1].name not in text + trained.record_path.read_text()


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("model.json", lambda data: data.replace(b'"format_version": 1', b'"format_version": 2'), "Upgrade"),
        ("model.json", lambda data: data.replace(b'"classes"', b'"kinds"'), "damaged"),
        ("model.safetensors", lambda data: data[:5000], "damaged"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_says_why(trained, tmp_path, name, spoil, message):
    shutil.copytree(trained.folder, tmp_path / "run")
    (tmp_path / "run" / name).write_bytes(spoil((trained.folder / name).read_bytes()))
    with pytest.raises(GroundshiftError, match=message):
        load_checkpoint(tmp_path / "run")


def test_the_test_split_has_no_part_in_training(squares, tiny_recipe, tmp_path):
    shutil.copytree(squares, tmp_path / "other")
    write_pairs(tmp_path / "other/test", ["test0", "test1", "test2"], first_seed=900)
    for data, name in ((squares, "a"), (tmp_path / "other", "b")):
        groundshift.train(data, tmp_path / name, recipe=tiny_recipe, epochs=2)
    assert_same_weights(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_the_same_command_resumes_to_the_same_weights(trained, squares, tiny_recipe, tmp_path, cli, stop, code):
    arguments = ("train", squares, "-o", tmp_path, "--recipe", tiny_recipe, "--epochs", 15)
    with subprocess.Popen(
        command(*arguments),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit "ignore"
    ) as process:
        while process.poll() is None and not (tmp_path / "resume.safetensors").exists():
            time.sleep(0.01)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == code
    resumed = cli(*arguments)
    assert resumed.code == 0 and "Resuming at step" in resumed.err
    assert_same_weights(tmp_path, trained.folder)
    assert "already finished" in cli(*arguments).err


def test_another_run_is_never_replaced_unasked(trained, squares, tiny_recipe, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    (folder / "notes.txt").write_text("mine")
    changed = shutil.copytree(squares, tmp_path / "changed")
    save(changed / "train/after/train0.png", planted_pair(99)[1])
    for data, seed, cause in ((squares, 1, "seed"), (changed, 0, "train split")):
        with pytest.raises(GroundshiftError, match=rf"other settings \({cause}\)"):
            groundshift.train(data, folder, recipe=tiny_recipe, epochs=15, seed=seed)
    assert_same_weights(folder, trained.folder)
    run = groundshift.train(squares, folder, recipe=tiny_recipe, epochs=1, overwrite=True)
    assert run.record["outcome"]["steps"] == 4 and (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("seconds_per_pair", "plan"), [(0.001, (20, 100)), (0.3, (6, 100)), (3, (1, 100)), (9, (1, 40))]
)
def test_validation_takes_a_tenth_of_the_time_at_most_and_half_that_if_repeated(seconds_per_pair, plan):
    assert Budget(None, 60).plan_validation(100, seconds_per_pair) == plan


def test_two_commands_cannot_share_a_folder(squares, tiny_recipe, tmp_path):
    with locked(tmp_path), pytest.raises(GroundshiftError, match="Another groundshift command"):
        groundshift.train(squares, tmp_path, recipe=tiny_recipe, epochs=1)


@pytest.mark.parametrize(("pair_seconds", "validations", "pairs"), [(1, 2, 6), (6, 1, 4)])
def test_minutes_hold_training_and_validation(tiny_recipe, tmp_path, monkeypatch, pair_seconds, validations, pairs):
    """On a simulated clock, where a step takes 7 s."""
    now = [0.0]

    def taking(seconds, function):
        def timed(*arguments):
            now[0] += seconds
            return function(*arguments)

        return timed

    for module in (fit, train_module, validation):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(fit, "total_loss", taking(7, fit.total_loss))
    monkeypatch.setattr(validation, "confusion_matrix", taking(pair_seconds, validation.confusion_matrix))
    for split in ("train", "val"):
        write_pairs(tmp_path / split, "abcdef")
    run = groundshift.train(tmp_path, tmp_path / "run", recipe=tiny_recipe, minutes=4.2)
    log = log_of(run)
    assert 230 < now[0] <= 252
    assert sum(bool(row["val_f1"]) for row in log) == validations
    assert len(run.record["outcome"]["validated_on"]) == pairs
    assert float(log[-1]["learning_rate"]) < 0.05 * 1e-2


def test_a_set_without_validation_records_what_it_held_out(tiny_recipe, tmp_path):
    write_pairs(tmp_path, "abcdefg")
    run = groundshift.train(tmp_path, tmp_path / "run", recipe=tiny_recipe, epochs=1)
    assert len(run.record["plan"]["held_out"]) == 1
    scored = groundshift.evaluate(run, tmp_path, split="val")
    assert scored.protocol["split_hash"] == run.record["plan"]["validation_split"]


def test_collapse_is_reported_by_every_command(squares, tiny_recipe, tmp_path, monkeypatch, cli):
    def biased(*arguments, **options):
        network = build(*arguments, **options)
        network.classify.bias.data[0] = 100
        return network

    build = train_module.build_network
    monkeypatch.setattr(train_module, "build_network", biased)
    assert "collapsed" in cli("train", squares, "-o", tmp_path, "--recipe", tiny_recipe, "--epochs", 1).err
    assert "collapsed" in cli("evaluate", tmp_path, squares).out
    dates = [squares / "test" / date / "test0.png" for date in ("before", "after")]
    monkeypatch.setattr(trained_detector, "_has_gpu", lambda: True)  # spares converting the model
    assert "collapsed" in groundshift.detect(*dates, tmp_path / "out", model=tmp_path).summary["warnings"][0]


def test_a_set_without_change_is_refused(tiny_recipe, tmp_path):
    write_pairs(tmp_path, "abc", encode=np.zeros_like)
    with pytest.raises(GroundshiftError, match="no changed pixel"):
        groundshift.train(tmp_path, tmp_path / "run", recipe=tiny_recipe)


def test_plain_tiles_need_no_geospatial_library(squares, tiny_recipe, tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["rasterio", "pyproj", "shapely", "pyogrio", "geopandas", "affine", "onnxruntime"]))
import groundshift
data, run, recipe = sys.argv[1:]
groundshift.train(data, run, recipe=recipe, epochs=1)
print(groundshift.evaluate(run, data).protocol["pairs"], groundshift.score(data + "/val/label", data + "/val/label").f1)
"""
    assert run_python(code, squares, tmp_path, tiny_recipe).split() == ["3", "1.0"]


def test_a_stopped_run_survives_overwrite_a_locked_log_and_a_long_sleep(squares, tiny_recipe, tmp_path, monkeypatch):
    def train():
        return groundshift.train(squares, tmp_path, recipe=tiny_recipe, minutes=1, overwrite=True)

    def each_step_takes_a_second(*arguments):
        steps.append(3600 if len(steps) == 8 else 1)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return total_loss(*arguments)

    def locked(*arguments):
        raise PermissionError

    steps, total_loss, clock = [], fit.total_loss, SimpleNamespace(monotonic=lambda: sum(steps))
    for module in (fit, validation, train_module):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(fit, "total_loss", each_step_takes_a_second)
    monkeypatch.setattr(fit, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(curves, "write_csv", locked)
    monkeypatch.setattr(validation, "plot_curves", lambda *_, **__: None)
    with pytest.raises(KeyboardInterrupt):
        train()
    with monkeypatch.context() as patch, pytest.raises(GroundshiftError, match="begun with 1 processes"):
        patch.setattr(fit, "init_distributed", lambda: SimpleNamespace(device=fit.torch.device("cpu"), num_processes=4))
        train()
    monkeypatch.setattr(fit, "SAVE_EVERY_SECONDS", 20)
    assert 45 < train().record["outcome"]["steps"] == len(steps) - 1
