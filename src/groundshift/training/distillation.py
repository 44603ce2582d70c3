"""Distillation: a trained model's soft answers (Hinton et al. 2015), and its features, as further targets."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from groundshift.classes import class_key
from groundshift.errors import GroundshiftError
from groundshift.models.backbone import round_frozen_weights
from groundshift.models.card import model_fingerprint
from groundshift.models.checkpoint import load_checkpoint
from groundshift.models.lora import fold_weights
from groundshift.models.network import Network
from groundshift.models.precision import fast_precision
from groundshift.stretch import COLOURS

_TEMPERATURE = 2
_FEATURE_WEIGHT = 2  # a judgement: the term is then about as large as the rest of the loss


def alignment(first: Tensor, second: Tensor) -> Tensor:
    """Linear centred kernel alignment (Kornblith et al. 2019) of two `(N, C)` sets of features, from 0 to 1."""
    first, second = (F.normalize(each - each.mean(0), dim=1) for each in (first.float(), second.float()))
    scale = (first.T @ first).square().sum() * (second.T @ second).square().sum()
    return (first.T @ second).square().sum() / scale.clamp(min=1e-12).sqrt()


class Teacher:
    def __init__(self, folder: Path, classes: Sequence[str], bands: Sequence[str] = COLOURS) -> None:
        self._network, card = load_checkpoint(folder)
        if card.collapsed:
            raise GroundshiftError(
                f'The teacher {folder} has collapsed: it answers "unchanged" nearly everywhere. Train it longer.'
            )
        if lacking := [name for name in card.dataset_bands if name not in bands]:
            raise GroundshiftError(f"The teacher {folder} needs the band '{lacking[0]}'. Add it to --bands.")
        self._bands = [*map(bands.index, card.dataset_bands)]
        self._features: dict[str, Tensor] = {}
        self.sha256 = model_fingerprint(folder)
        own = [*map(class_key, card.classes)]
        if len(own) == len(classes) == 2:
            self._order = [0, 1]
        elif sorted(own) == sorted(map(class_key, classes)):
            self._order = [own.index(class_key(name)) for name in classes]
        else:
            raise GroundshiftError(
                f"The teacher {folder} knows {', '.join(card.classes)}, but the data set has {', '.join(classes)}. "
                "Train the teacher on the same classes."
            )

    def teach(self, student: Network, device: torch.device) -> None:
        """From now on, `loss` also compares the two encoders' features, if both networks show them."""
        self._network.requires_grad_(False).place(device)
        fold_weights(self._network)
        round_frozen_weights(self._network, device)
        own, taught = student.encoder_tap, self._network.encoder_tap
        if own and taught:
            own.register_forward_hook(lambda _, __, output: self._features.update(student=output))
            taught.register_forward_hook(lambda _, __, output: self._features.update(teacher=output))

    def loss(self, logits: Tensor, before: Tensor, after: Tensor) -> Tensor:
        with torch.no_grad(), fast_precision(logits.device):
            taught = self._network(before[:, self._bands], after[:, self._bands])[:, self._order]
        own, wanted = (F.log_softmax(each / _TEMPERATURE, 1) for each in (logits, taught))
        loss = _TEMPERATURE**2 * F.kl_div(own, wanted, reduction="none", log_target=True).sum(1).mean()
        if not self._features:
            return loss
        learned = self._features["student"]
        shown = F.interpolate(self._features["teacher"].float(), learned.shape[-2:], mode="bilinear", antialias=True)
        rows = [each.movedim(1, -1).flatten(0, 2) for each in (learned, shown)]
        return loss + _FEATURE_WEIGHT * (1 - alignment(*rows))
