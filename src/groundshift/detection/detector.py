"""The contract that every detector keeps."""

from typing import Any, Protocol

from groundshift.imagery.pair import Patch
from groundshift.stretch import Look
from groundshift.tiling import Probabilities


class Detector(Protocol):
    classes: tuple[str, ...]
    tile: int
    look: Look  # the brightness that it expects
    pixel_size_m: float | None  # that it expects, if it knows
    warnings: list[str]

    def describe(self) -> dict[str, Any]:
        """All that its answers depend on."""
        ...

    def __call__(self, patch: Patch) -> Probabilities: ...
