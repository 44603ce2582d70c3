"""A checkpoint: all weights in safetensors, and a JSON card that describes them. Nothing is pickled."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from groundshift.errors import GroundshiftError
from groundshift.files import atomic_write, write_json
from groundshift.models.card import CARD_NAME, FEW_LABEL, WEIGHTS_NAME, ModelCard, read_card
from groundshift.models.catalogue import build_network
from groundshift.models.custom import ModelClass
from groundshift.models.few_label import FewLabel
from groundshift.models.network import Network
from groundshift.models.permission import allow_class


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with atomic_write(path) as scratch:
        # Copies, since safetensors refuses a layer that a module holds under two names.
        copies = {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}
        scratch.write_bytes(save(copies, metadata))


def save_checkpoint(folder: Path, network: nn.Module, card: ModelCard) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / WEIGHTS_NAME, network.state_dict())
    write_json(folder / CARD_NAME, asdict(card))


def load_weights(network: nn.Module, folder: Path) -> None:
    try:
        network.load_state_dict(load_file(folder / WEIGHTS_NAME))
    except (SafetensorError, RuntimeError) as error:
        raise GroundshiftError(
            f"{folder / WEIGHTS_NAME} is damaged or does not belong to its {CARD_NAME}. Copy the model again."
        ) from error


def load_checkpoint(folder: Path) -> tuple[Network, ModelCard]:
    card = read_card(folder)
    if card.needs_migration:
        raise GroundshiftError(
            f"{folder} was learned by groundshift 0.2.0 or earlier, and lacks the statistics of a scene. Run "
            "`detect --model` with it once, and give this command the `migrated-model` folder of that result."
        )
    if card.architecture == FEW_LABEL:  # it can be run, but is not among the networks to train
        network: Network = FewLabel.of(card)
    else:
        network = build_network(
            card.architecture, len(card.classes), card.settings, pretrained=False, bands=len(card.bands)
        )
    load_weights(network, folder)
    return network.eval(), card


def load_model(run: str | PathLike[str], *, model_class: ModelClass | None = None) -> nn.Module:
    """A trained network in evaluation mode, which maps `before` and `after`, `(B, bands, H, W)` from 0 to 1, to logits.

    For a class of your own, name it again as `model_class`. Your instance is then the network's `module`.
    """
    allow_class(model_class)
    return load_checkpoint(Path(run))[0]
