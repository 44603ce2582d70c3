"""Features of a scene's first tiles. Learning and mapping both read those, and so does each update in the app."""

import hashlib
from collections.abc import Callable
from typing import Any

from groundshift.imagery.pair import Patch

_MOST_BYTES = 250_000_000


class FeatureMemory:
    """For one backbone. Once full it stays as it is, since a pass over a large scene would only flush it."""

    def __init__(self) -> None:
        self._kept: dict[bytes, list[Any]] = {}
        self._room = _MOST_BYTES

    def __reduce__(self) -> tuple[Any, ...]:
        return FeatureMemory, ()  # computing them is cheaper than sending them to each worker

    def recall(self, patch: Patch, compute: Callable[[], list[Any]]) -> list[Any]:
        key = hashlib.sha256(b"%r%b%b" % (patch.before.shape, patch.before.tobytes(), patch.after.tobytes())).digest()
        levels = self._kept.get(key) or compute()
        if key not in self._kept and self._room > 0:
            self._kept[key] = levels
            self._room -= sum(level.nbytes for level in levels)
        return levels
