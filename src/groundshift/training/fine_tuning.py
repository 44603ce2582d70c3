"""Fine-tuning: starting from a trained model's weights, also for other classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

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
                f"The recipe's `{name}` needs other weights than {folder} has. Use a recipe that does not change "
                "it, or train without --from."
            )
    network, with_one_more = build(len(classes), changes), _shapes(build(len(known) + 1, changes))
    sources = [[known.index(key)] if key in known else [*range(1, len(known))] for key in map(class_key, classes)]
    same_order = sources == [[value] for value in range(len(known))]
    moved = any(key in known and known.index(key) != value for value, key in enumerate(map(class_key, classes)))
    if moved and with_one_more == _shapes(earlier):
        raise GroundshiftError(
            f"{card.architecture} takes no `classes`, so its outputs stay {', '.join(card.classes)}. Give the data "
            "set those classes in that order, or give the class that argument."
        )
    fresh = []
    for name, own in network.state_dict().items():
        carried = weights.get(name)
        if carried is not None and not same_order:
            carried = _for_other_classes(carried, with_one_more.get(name), sources, len(known))
        if carried is not None and carried.shape == own.shape:
            own.copy_(carried)
        else:
            fresh.append(name)
    if new := [name for name in classes if class_key(name) not in known]:
        say(f"These classes are new to the model: {', '.join(new)}.")
    if fresh:
        say(f"These weights cannot be carried over to other classes, and start anew: {', '.join(fresh)}.")
    return network


def _for_other_classes(
    weights: Tensor, with_one_more: torch.Size | None, sources: list[list[int]], known: int
) -> Tensor | None:
    """Rearrange each axis that grows with the classes. Each class is the mean of its `sources` among the known ones."""
    if with_one_more is None or len(with_one_more) != weights.ndim:
        return None
    for axis, (size, larger) in enumerate(zip(weights.shape, with_one_more, strict=True)):
        if size == larger:
            continue
        first = known - size  # 1 on an axis of the kinds of change alone
        if larger != size + 1 or first not in (0, 1):
            return None
        rows = weights.movedim(axis, 0).float()
        weights = torch.stack([rows[[value - first for value in own]].mean(0) for own in sources[first:]], axis)
    return weights


def _shapes(network: Network) -> dict[str, torch.Size]:
    return {name: own.shape for name, own in network.state_dict().items()}


def _has_same_weights(first: Network, second: Network) -> bool:
    """Two pretrained backbones can have the same shapes, and the card would then name the wrong one."""
    backbones = [
        [value for name, value in vars(each.settings).items() if name.endswith("backbone")] for each in (first, second)
    ]
    return _shapes(first) == _shapes(second) and backbones[0] == backbones[1]
