"""The labels drawn in the app. They start as a copy of the user's own file, which is never changed."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from groundshift.classes import NOT_OBSERVED_NAME, UNCHANGED_NAME, class_key, clean_name
from groundshift.datasets.labels import MAX_LABELS, read_label_names
from groundshift.errors import GroundshiftError
from groundshift.files import replacing
from groundshift.imagery.grid import Grid
from groundshift.imagery.vectors import ogr_path, vector_fingerprint
from groundshift.results.layers import append_layer
from groundshift.results.names import REVIEW

FORMAT_VERSION = 1
_OFF_GRID = 0.0123  # px: keeps a rounding error from tipping a round coordinate either way
Label = tuple[str, shapely.Geometry]  # in pixels


class DrawnLabels:
    def __init__(self, folder: Path, scene: str, grid: Grid, given: Path | None, column: str | None) -> None:
        self._grid = grid
        self.path = folder / REVIEW / "labels.gpkg"
        if self._stored_about().get("scene", scene) != scene:  # the folder was reused for other images
            self.path = self.path.with_stem(f"labels-{scene}")
        self._about = self._stored_about() | {"format_version": str(FORMAT_VERSION), "scene": scene}
        self._added: list[Label] = []
        self._removed: set[str] = set()
        self.warnings: list[str] = []
        if given and given.exists() and given.resolve() != self.path.resolve():
            self._merge(given, column)
        elif given and not given.exists() and not self._about.get("merged"):
            self.warnings.append(f"This map's labels are no longer at {given}. Put them back, and start the app again.")

    def _merge(self, given: Path, column: str | None) -> None:
        """What was added to or removed from the user's file since it was last copied, and nothing else."""
        merged, version = self._about.get("merged", "").split(), vector_fingerprint(given)
        if merged[-1:] == [version]:
            return
        name, copied = json.loads(self._about.get("copied", "[null, []]"))
        earlier = set(copied if name == given.name else ())
        labels = {self._identity(label): label for label in self._read(given, column)}
        self._added = [label for identity, label in labels.items() if identity not in earlier]
        self._removed = earlier - labels.keys()
        self._about |= {"merged": " ".join([*merged, version]), "copied": json.dumps([given.name, list(labels)])}

    def _identity(self, label: Label) -> str:
        """On the ground, since another run may have another area of interest."""
        name, shape = label
        side = abs(self._grid.transform.determinant) ** 0.5
        across, down = np.divide(self._grid.place(shape.centroid.x, shape.centroid.y), side) + _OFF_GRID
        return f"{class_key(name)} {across:.1f} {down:.1f} {shape.area + _OFF_GRID:.0f}"

    def _info(self) -> dict[str, Any]:
        try:
            return dict(pyogrio.read_info(ogr_path(self.path))) if self.path.exists() else {}
        except (DataSourceError, DataLayerError) as error:
            raise GroundshiftError(f"{self.path} is damaged ({error}). Restore it, or move it away.") from error

    def _stored_about(self) -> dict[str, str]:
        about: dict[str, str] = self._info().get("layer_metadata") or {}
        if about.get("format_version", str(FORMAT_VERSION)) != str(FORMAT_VERSION):
            raise GroundshiftError(f"{self.path} has format version {about['format_version']}. Upgrade groundshift.")
        return about

    def _read(self, path: Path, column: str | None) -> list[Label]:
        layers, names = read_label_names(path, column)
        # The page knows these two by one spelling each.
        names = [key if (key := class_key(name)) in (UNCHANGED_NAME, NOT_OBSERVED_NAME) else name for name in names]
        shapes = np.concatenate([layer.on(self._grid) for layer in layers])
        return [(name, shape) for name, shape in zip(names, shapes, strict=True) if not shape.is_empty]

    def labels(self) -> list[Label]:
        """From the file each time, since QGIS may have edited it."""
        saved = self._read(self.path, None) if self._info().get("features") else []
        identities = [*map(self._identity, saved)]
        kept = [label for label, identity in zip(saved, identities, strict=True) if identity not in self._removed]
        known = set(identities)
        return kept + [label for label in self._added if self._identity(label) not in known]

    def revision(self) -> str:
        return vector_fingerprint(self.path)

    def require(self, revision: str) -> None:
        """The page saves all its labels at once, so a stale one would erase the others' edits."""
        if revision != self.revision():
            raise GroundshiftError("The labels were edited in another window or program. Reload the page.")

    def save(self, labels: list[Label]) -> None:
        if len(labels) > MAX_LABELS:
            raise GroundshiftError(f"That is past the limit of {MAX_LABELS:,} labels. Delete some.")
        shapes = np.array([shape for _, shape in labels], object)
        columns: dict[str, Any] = {"class": np.array([clean_name(name) for name, _ in labels], object)}
        # QGIS asks which to open where a layer mixes points and polygons.
        kind = "MultiPolygon" if np.isin(shapely.get_type_id(shapes), (3, 6)).all() else "Unknown"
        if self.path.with_name(f"{self.path.name}-wal").exists():
            raise GroundshiftError(f"{self.path} is open in another program, such as QGIS. Close it there first.")
        self.path.parent.mkdir(exist_ok=True)
        with replacing(self.path) as scratch:
            append_layer(scratch, "labels", kind, shapes, columns, self._grid, self._about)
        self._added, self._removed = [], set()
