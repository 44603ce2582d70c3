"""ONNX export, int8, and the runtimes of `detect`."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import onnx
import pytest
import torch
from helpers import CLASSES, planted_pair, run_python, save_geotiff
from scenes import iou

import groundshift
from groundshift import GroundshiftError
from groundshift.detection import trained
from groundshift.models import export
from groundshift.models.card import ModelCard, read_card
from groundshift.models.catalogue import NETWORKS, build_network
from groundshift.models.checkpoint import save_checkpoint
from groundshift.models.runtime import OnnxRunner
from groundshift.training import int8


@pytest.fixture
def planted(tmp_path):
    before, after, _ = planted_pair(500, 200, 300)
    return save_geotiff(tmp_path / "before.tif", before), save_geotiff(tmp_path / "after.tif", after)


# Those that `detect` converts, and of the other baselines one with the parts that they share.
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in NETWORKS if ModelCard(name, {}, ("a", "b"), {}).suits_onnx),
        ("ddlnet", {}),
        ("tripath-dino", {"vit_stride": 24, "detail_shrink": 2, "frozen_share": 0.5}),  # grids that do not line up
    ],
)
@torch.no_grad()
def test_the_export_equals_pytorch_at_any_size(name, settings, tiny_settings, tmp_path):
    torch.manual_seed(0)
    network = build_network(name, 3, tiny_settings[name] | settings)
    for parameter in network.parameters():  # LoRA starts at zero
        parameter.add_(0.02 * torch.randn_like(parameter))
    network(*torch.rand(2, 2, 3, 64, 64))  # and batch norm as the identity
    save_checkpoint(tmp_path, network, ModelCard(name, asdict(network.settings), tuple(CLASSES), {}))
    content = groundshift.export(tmp_path, tmp_path / "model.onnx").read_bytes()
    model = onnx.load_from_string(content)
    assert json.loads({entry.key: entry.value for entry in model.metadata_props}["classes"]) == CLASSES
    assert b"site-packages" not in content and b"parametrizations" not in content
    for size in ((64, 64), (31, 70), (225, 130)):
        before, after = torch.rand(2, 1, 3, *size)
        expected = network.eval()(before, after).numpy()
        assert np.abs(OnnxRunner(content, 1).logits(before.numpy(), after.numpy()) - expected).max() < 1e-3 * np.ptp(
            expected
        )
    with pytest.raises(GroundshiftError, match="--overwrite"):
        groundshift.export(tmp_path, tmp_path / "model.onnx")


@pytest.mark.parametrize(("most_loss", "runtime"), [(1, "onnx int8"), (-1, "onnx fp32")])
def test_train_decides_on_int8(swift, squares, swift_recipe, planted, tmp_path, monkeypatch, most_loss, runtime):
    run = shutil.copytree(swift.folder, tmp_path / "run", ignore=shutil.ignore_patterns("*.onnx"))
    (run / "model.json").write_text(json.dumps(asdict(read_card(run)) | {"int8": None}))
    monkeypatch.setattr(int8, "MOST_LOSS", most_loss)
    groundshift.train(squares, run, recipe=swift_recipe, epochs=15, int8=True)
    verdict = read_card(run).int8
    assert verdict["f1"] == pytest.approx(verdict["exact_f1"], abs=0.03) and verdict["f1"] > 0.8
    result = groundshift.detect(*planted, tmp_path / "out", model=run)
    assert result.summary["settings"]["detector"]["runtime"] == runtime

    monkeypatch.setattr(export, "to_onnx", None)  # it is converted once
    assert np.array_equal(
        groundshift.detect(*planted, tmp_path / "again", model=run).read_change(), result.read_change()
    )


def test_batches_in_pytorch_give_the_same_map(swift, planted, tmp_path, monkeypatch):
    tuned = groundshift.detect(*planted, tmp_path / "onnx", model=swift)
    monkeypatch.setattr(trained, "_has_gpu", lambda: True)
    monkeypatch.setattr(trained.TorchDetector, "batch", property(lambda _: 4, lambda *_: None), raising=False)
    batched = groundshift.detect(*planted, tmp_path / "torch", model=swift)
    assert batched.summary["settings"]["detector"]["runtime"] == "pytorch"
    assert iou(batched.read_change() > 0, tuned.read_change() > 0) > 0.95


def test_telemetry_is_off_before_the_runtime_loads_and_pytorch_stays_out(swift, planted, tmp_path):
    groundshift.detect(*planted, tmp_path / "first", model=swift)
    code = """
import os, shutil, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "0"
shutil.which = lambda name: None
seen = []
sys.addaudithook(lambda event, about: event == "import" and about[0] == "onnxruntime"
                 and seen.append(os.environ["ORT_DISABLE_TELEMETRY"]))
import groundshift
groundshift.detect(*sys.argv[1:4], model=sys.argv[4])
print(seen, sorted(sys.modules.keys() & {"torch", "timm", "matplotlib", "distributed"}))
"""
    assert run_python(code, *planted, tmp_path / "out", swift.folder) == "['1'] []\n"
