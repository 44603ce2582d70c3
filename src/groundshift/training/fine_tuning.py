"""Fine-tuning: starting from a trained model's weights, also for other classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from groundshift.classes import class_key
from groundshift.errors import GroundshiftError
from groundshift.models.catalogue import build_network
from groundshift.models.checkpoint import load_checkpoint
from groundshift.models.network import Network
from groundshift.terminal import say


def network_to_fine_tune(
    folder: Path, classes: Sequence[str], bands: Sequence[str], changes: Mapping[str, Any] | None = None
) -> Network:
    """A class that the model knows keeps its weights, and any other starts as the mean of its kinds of change.

    `changes` are settings of the network to lay over the model's own.
    """
    earlier, card = load_checkpoint(folder)
    if tuple(bands) != card.dataset_bands:
        raise GroundshiftError(
            f"{folder} learned from the bands {', '.join(card.bands)}, and fine-tuning keeps those. Leave out --bands."
        )

    def build(count: int, changed: Mapping[str, Any]) -> Network:
        return build_network(card.architecture, count, {**card.settings, **changed}, pretrained=False, bands=len(bands))

    weights, known, changes = earlier.state_dict(), [*map(class_key, card.classes)], changes or {}
    for name, value in changes.items():
        if value != card.settings.get(name) and not _has_same_weights(build(len(known), {name: value}), earlier):
            raise GroundshiftError(
                f"`{name}` = {value} needs other weights than {folder} has. Leave that setting out, or train without "
                "--from."
            )
    network, shapes = build(len(classes), changes), _shapes(build(len(known) + 1, changes))
    rows = [[known.index(key)] if (key := class_key(name)) in known else [*range(1, len(known))] for name in classes]
    for name, fresh in network.state_dict().items():
        if name in weights and weights[name].shape == shapes.get(name):  # it does not depend on the classes
            fresh.copy_(weights[name])
        elif name in weights and _is_classifier(weights[name], fresh, len(known), len(classes)):
            fresh.copy_(torch.stack([weights[name][own].mean(0) for own in rows]))
    if new := [name for name in classes if class_key(name) not in known]:
        say(f"These classes are new to the model: {', '.join(new)}.")
    return network


def _shapes(network: Network) -> dict[str, torch.Size]:
    return {name: own.shape for name, own in network.state_dict().items()}


def _has_same_weights(first: Network, second: Network) -> bool:
    """Two pretrained backbones can have the same shapes, and the card would then name the wrong one."""
    backbones = [
        [value for name, value in vars(each.settings).items() if name.endswith("backbone")] for each in (first, second)
    ]
    return _shapes(first) == _shapes(second) and backbones[0] == backbones[1]


def _is_classifier(old: torch.Tensor, new: torch.Tensor, old_classes: int, new_classes: int) -> bool:
    """Whether the tensor has one row for each class."""
    return len(old) == old_classes and new.shape == (new_classes, *old.shape[1:])
