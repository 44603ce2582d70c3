"""The JSON half of a checkpoint, which describes it. Reading it needs no PyTorch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from groundshift.classes import MAX_CLASSES
from groundshift.errors import GroundshiftError
from groundshift.files import fingerprint, read_versioned
from groundshift.settings import validated
from groundshift.stretch import Look

FORMAT_VERSION = 1
CARD_NAME = "model.json"
WEIGHTS_NAME = "model.safetensors"
INT8_NAME = "model.int8.onnx"
FEW_LABEL = "few-label"  # the architecture that `detect --labels` learns


@dataclass(frozen=True)
class ModelCard:
    architecture: str
    settings: dict[str, Any]
    classes: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_CLASSES)]
    normalisation: dict[str, dict[str, list[float]]]
    tile: Annotated[int, Field(ge=32, le=4096)] = 512
    bands: tuple[str, ...] = ("red", "green", "blue")
    look: Look = field(default_factory=Look)
    pixel_size_m: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    target: str = "after"  # which date's classes it learned, where a data set has both
    collapsed: bool = False  # it found next to no change in its validation data
    int8: dict[str, Any] | None = None  # whether `detect` may run it in int8, and the scores that decided it
    learning: dict[str, Any] | None = None  # from polygons: the held-out accuracy, and what was wrong with them
    format_version: int = FORMAT_VERSION


def read_card(folder: Path) -> ModelCard:
    path = folder / CARD_NAME
    if not path.is_file() or not (folder / WEIGHTS_NAME).is_file():
        raise GroundshiftError(
            f"{folder} holds no trained model ({CARD_NAME} and {WEIGHTS_NAME}). "
            "Give a folder that `groundshift train` wrote, or the `model` folder of a result."
        )
    return validated(ModelCard, read_versioned(path, FORMAT_VERSION), f"{path} is damaged", "Copy the model again.")


def model_fingerprint(folder: Path) -> str:
    return fingerprint([folder / CARD_NAME, folder / WEIGHTS_NAME])
