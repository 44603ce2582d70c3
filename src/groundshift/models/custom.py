"""A user's own `nn.Module` as a network. Its code is imported only when the user names it, never for a checkpoint."""

import inspect
import sys
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from groundshift.errors import GroundshiftError
from groundshift.models.network import Network

ModelClass = str | type[nn.Module]  # the class itself, or package.module:Class

_CLASSES, _BANDS = ("classes", "num_classes"), ("bands", "in_channels")  # the arguments that a class may take
_named: dict[str, type[nn.Module]] = {}


def model_name(model: ModelClass) -> str:
    """The model's name. Naming a user's class here is what permits building it."""
    if isinstance(model, str) and ":" not in model:
        return model.strip().lower()
    name = model.strip() if isinstance(model, str) else f"{model.__module__}:{model.__qualname__}"
    found = _import(name) if isinstance(model, str) else model
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise GroundshiftError(f"{name} is not a subclass of torch.nn.Module. Name one, as package.module:Class.")
    _named[name] = found
    return name


def _import(name: str) -> Any:
    if name in _named:
        return _named[name]
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise GroundshiftError(
            f"{name} cannot be imported ({error}). Give package.module:Class, installed or in the current folder."
        ) from error


def named_class(name: str) -> type[nn.Module]:
    if name not in _named:
        raise GroundshiftError(
            f"This model is the class {name}, and neither a checkpoint nor a recipe runs code by itself. "
            "If you trust that code, name the class again: with --model to train it, and otherwise with --model-class."
        )
    return _named[name]


class CustomNetwork(Network):
    memory_format = torch.preserve_format  # channels-last breaks `view` and 3D convolutions

    def __init__(self, name: str, classes: int, bands: int, settings: Any) -> None:
        super().__init__(classes, settings, pretrained=False)
        own, self._name, self._classes, self.bands = named_class(name), name, classes, bands
        signature = inspect.signature(own)
        known = dict.fromkeys(_CLASSES, classes) | dict.fromkeys(_BANDS, bands)
        arguments = {key: value for key, value in known.items() if key in signature.parameters} | asdict(settings)
        if bands != 3 and not arguments.keys() & set(_BANDS):
            raise GroundshiftError(
                f"The data has {bands} bands, and {name} takes no `bands`. Choose three with --bands."
            )
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise GroundshiftError(
                f"{name} cannot be built ({error}). It gets `classes`, `bands` and the recipe's [network] table."
            ) from error
        self.module = own(**arguments)
        self.size_multiple = int(getattr(self.module, "size_multiple", Network.size_multiple))
        if any(map(nn.parameter.is_lazy, self.parameters())):  # a first pass gives such layers their sizes
            self.eval()(*torch.zeros(2, 1, bands, 64, 64))

    def logits(self, before: Tensor, after: Tensor) -> Tensor:
        logits = self.module(before.contiguous(), after.contiguous())
        channels = logits.shape[1] if isinstance(logits, Tensor) and logits.ndim == 4 else 0
        if channels == 1 and self._classes == 2:  # the log-odds of change
            return torch.cat([torch.zeros_like(logits), logits], 1)
        if channels != self._classes:
            given = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise GroundshiftError(f"{self._name} returned {given}. It must return logits (B, {self._classes}, H, W).")
        result: Tensor = logits
        return result

    def explained_layers(self) -> dict[str, nn.Module]:
        if not callable(layers := getattr(self.module, "explained_layers", None)):
            raise GroundshiftError(
                f"Give {self._name} a method `explained_layers`, which returns layers by their titles."
            )
        return dict(layers())
