"""The `export` command: a trained network as one ONNX file."""

import json
import logging
import warnings
from os import PathLike
from pathlib import Path

import onnx
import torch

import groundshift
from groundshift.errors import GroundshiftError
from groundshift.files import atomic_write
from groundshift.models.checkpoint import load_checkpoint
from groundshift.models.custom import ModelClass
from groundshift.models.lora import fold_weights
from groundshift.models.permission import allow_class
from groundshift.terminal import say


def export(
    run: str | PathLike[str],
    output: str | PathLike[str],
    *,
    model_class: ModelClass | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a model as ONNX. It takes `before` and `after`, `(1, bands, H, W)` from 0 to 1, and returns `logits`."""
    path = Path(output)
    allow_class(model_class)
    if path.suffix.lower() != ".onnx":
        raise GroundshiftError(f"{path} is not the name of an ONNX file. Give one that ends in .onnx.")
    if path.exists() and not overwrite:
        raise GroundshiftError(f"{path} is already there. Choose another name, or add --overwrite.")
    model = to_onnx(Path(run))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
    return path


def to_onnx(folder: Path) -> onnx.ModelProto:
    """LoRA is merged here. The exporter folds batch norm into the convolutions."""
    network, card = load_checkpoint(folder)
    if not network.is_exportable:
        raise GroundshiftError(
            f"ONNX cannot hold {card.architecture} at any size. Use `groundshift.load_model` instead."
        )
    say("Converting the model for ONNX Runtime.")
    fold_weights(network)
    example = torch.rand(1, network.bands, 200, 300), torch.rand(1, network.bands, 200, 300)
    free = {2: "height", 3: "width"}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter's notes on its own internals
        try:
            program = torch.onnx.export(
                network,
                example,
                input_names=["before", "after"],
                output_names=["logits"],
                dynamic_shapes=(free, free),
                external_data=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise GroundshiftError(
                f"PyTorch cannot write {card.architecture} as ONNX ({cause}). Use `groundshift.load_model` instead."
            ) from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    about = {
        "classes": json.dumps(card.classes),
        "input": f"before and after: (1, {network.bands}, height, width) float32, {', '.join(card.bands)} from 0 to 1",
        "architecture": card.architecture,
        "tile": str(card.tile),
        "pixel_size_m": json.dumps(card.pixel_size_m),
        "groundshift": groundshift.__version__,
    }
    onnx.helper.set_model_props(model, about)
    return model
