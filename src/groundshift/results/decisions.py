"""A reviewer's verdicts on single regions and buildings, which override the map."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from groundshift.classes import NOT_OBSERVED_NAME, UNKNOWN, class_key
from groundshift.errors import GroundshiftError
from groundshift.files import read_versioned, write_json
from groundshift.imagery.coverage import Coverage
from groundshift.imagery.grid import Grid
from groundshift.imagery.vectors import Shapes
from groundshift.results.names import REVIEW
from groundshift.tiling import Piece

FORMAT_VERSION = 1
_SOURCES = np.array(["automatic", "partly manual", "manual"], object)


def scene_key(inputs: dict[str, Any]) -> str:
    """From the summary's `inputs`. What a person said of one pair of images never applies to another."""
    return f"{inputs['before']['sha256'][:16]}-{inputs['after']['sha256'][:16]}"


def decision_key(entry: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(entry).encode()).hexdigest()[:16]


class Decisions:
    """Those for one scene, oldest first: a later one wins where they overlap."""

    def __init__(self, folder: Path, scene: str, grid: Grid) -> None:
        self._path, self._scene, self._grid = folder / REVIEW / "decisions.json", scene, grid
        self._all: list[dict[str, Any]] = []
        if self._path.exists():
            self._all = read_versioned(self._path, FORMAT_VERSION)["decisions"]
        self.entries = [entry for entry in self._all if entry["scene"] == scene]
        placed = np.array([shapely.geometry.shape(entry["geometry"]) for entry in self.entries], object)
        self.shapes = grid.locate_shapes(placed)

    def add(self, outline: shapely.Geometry, kind: str, was: str, name: str) -> None:
        """`outline` is in pixels."""
        placed = self._grid.place_shapes(outline)
        made = datetime.now(UTC).isoformat(timespec="seconds")
        entry = {"scene": self._scene, "kind": kind, "was": was, "class": name, "made": made}
        self._save([*self._all, entry | {"geometry": shapely.geometry.mapping(placed)}])

    def remove(self, key: str) -> None:
        if key not in map(decision_key, self.entries):
            raise GroundshiftError("That decision has been withdrawn already.")
        self._save([entry for entry in self._all if decision_key(entry) != key])

    @property
    def warnings(self) -> list[str]:
        others = len(self._all) - len(self.entries)
        return [f"{others} decisions were made on other images or bands. They are kept, and not applied."] * bool(
            others
        )

    def _save(self, entries: list[dict[str, Any]]) -> None:
        self._path.parent.mkdir(exist_ok=True)
        write_json(self._path, {"format_version": FORMAT_VERSION, "decisions": entries})

    def classes(self, mapped: Sequence[str]) -> tuple[str, ...]:
        """The detector's, and then any that only a decision has."""
        known = {class_key(name) for name in (*mapped, NOT_OBSERVED_NAME)}
        added = {class_key(entry["class"]): entry["class"] for entry in self.entries}
        return (*mapped, *(name for key, name in added.items() if key not in known))

    def apply(self, pieces: Iterable[Piece], classes: Sequence[str]) -> Iterator[Piece]:
        values = {class_key(name): value for value, name in enumerate(classes)}
        coverage = Coverage(self.shapes)
        for window, mapped, confidence in pieces:
            observed = mapped != UNKNOWN
            for index, place, mask in coverage.within(window):
                if self.entries[index]["was"] != NOT_OBSERVED_NAME:  # it says nothing of ground that is hidden now
                    mask &= observed[place]
                value = values.get(class_key(self.entries[index]["class"]), UNKNOWN)
                mapped[place][mask], confidence[place][mask] = value, UNKNOWN if value == UNKNOWN else 100
            yield window, mapped, confidence

    def sources(self, shapes: Shapes) -> NDArray[np.object_]:
        """For each shape: automatic, manual or partly manual."""
        own, decided = shapely.STRtree(self.shapes).query(shapes, "intersects")
        shared = np.bincount(own, shapely.area(shapely.intersection(shapes[own], self.shapes[decided])), len(shapes))
        share = shared / shapely.area(shapes).clip(1e-9)
        return np.asarray(_SOURCES[np.digitize(share, [0.05, 0.75])])

    def describe(self) -> dict[str, Any]:
        accepted = sum(class_key(entry["class"]) == class_key(entry["was"]) for entry in self.entries)
        digest = hashlib.sha256(json.dumps(self.entries).encode()).hexdigest()
        return {"decisions": len(self.entries), "altered": len(self.entries) - accepted, "sha256": digest}
