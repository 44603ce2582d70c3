"""A checkpoint: all weights in safetensors, and a JSON card that describes them. Nothing is pickled."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from groundshift.classes import MAX_CLASSES
from groundshift.errors import GroundshiftError, describe_invalid
from groundshift.files import read_json, replacing, write_json
from groundshift.models.catalogue import build_network
from groundshift.models.network import Network
from groundshift.stretch import Look

FORMAT_VERSION = 1
CARD_NAME = "model.json"
WEIGHTS_NAME = "model.safetensors"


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
    format_version: int = FORMAT_VERSION


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(save({name: value.cpu().contiguous() for name, value in tensors.items()}, metadata))


def save_checkpoint(folder: Path, network: Network, card: ModelCard) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / WEIGHTS_NAME, network.state_dict())
    write_json(folder / CARD_NAME, asdict(card))


def read_card(folder: Path) -> ModelCard:
    path = folder / CARD_NAME
    if not path.is_file() or not (folder / WEIGHTS_NAME).is_file():
        raise GroundshiftError(
            f"{folder} holds no trained model ({CARD_NAME} and {WEIGHTS_NAME}). "
            "Give a folder that `groundshift train` wrote."
        )
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if version != FORMAT_VERSION:
        raise GroundshiftError(
            f"{path} has format version {version}, and this groundshift reads {FORMAT_VERSION}. Upgrade groundshift."
        )
    try:
        return TypeAdapter(ModelCard).validate_python(content)
    except ValidationError as error:
        raise GroundshiftError(f"{path} is damaged ({describe_invalid(error)}). Copy the model again.") from error


def load_checkpoint(folder: Path) -> tuple[Network, ModelCard]:
    card = read_card(folder)
    network = build_network(card.architecture, len(card.classes), card.settings, pretrained=False)
    try:
        network.load_state_dict(load_file(folder / WEIGHTS_NAME))
    except (SafetensorError, RuntimeError) as error:
        raise GroundshiftError(
            f"{folder / WEIGHTS_NAME} is damaged or does not belong to its {CARD_NAME}. Copy the model again."
        ) from error
    return network.eval(), card
