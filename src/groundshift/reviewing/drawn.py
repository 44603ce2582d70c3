"""The labels drawn in the app. They start as a copy of the user's own file, which is never changed."""

from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely

from groundshift.classes import clean_name
from groundshift.datasets.labels import MAX_LABELS, read_label_names
from groundshift.errors import GroundshiftError
from groundshift.files import replacing
from groundshift.imagery.grid import Grid
from groundshift.imagery.vectors import ogr_path, vector_fingerprint
from groundshift.results.layers import append_layer
from groundshift.results.names import REVIEW

FORMAT_VERSION = 1
Label = tuple[str, shapely.Geometry]  # in pixels


class DrawnLabels:
    def __init__(self, folder: Path, scene: str, grid: Grid, given: Path | None, column: str | None) -> None:
        self._scene, self._grid = scene, grid
        self.path = folder / REVIEW / "labels.gpkg"
        if self._about().get("scene", scene) != scene:  # the folder was reused for other images
            self.path = self.path.with_stem(f"labels-{scene}")
        self._merged = self._about().get("merged", "").split()
        self._new: list[Label] = []
        is_other = given and given.exists() and given.resolve() != self.path.resolve()
        if given and is_other and vector_fingerprint(given) not in self._merged:
            self._merged.append(vector_fingerprint(given))
            self._new = self._read(given, column)

    def _info(self) -> Any:
        return pyogrio.read_info(ogr_path(self.path))

    def _about(self) -> dict[str, str]:
        about: dict[str, str] = (self.path.exists() and self._info()["layer_metadata"]) or {}
        if about.get("format_version", str(FORMAT_VERSION)) != str(FORMAT_VERSION):
            raise GroundshiftError(f"{self.path} has format version {about['format_version']}. Upgrade groundshift.")
        return about

    def _read(self, path: Path, column: str | None) -> list[Label]:
        layers, names = read_label_names(path, column)
        shapes = np.concatenate([layer.on(self._grid) for layer in layers])
        return [(name, shape) for name, shape in zip(names, shapes, strict=True) if not shape.is_empty]

    def labels(self) -> list[Label]:
        """From the file each time, since QGIS may have edited it."""
        saved = self._read(self.path, None) if self.path.exists() and self._info()["features"] else []
        known = set(map(_identity, saved))
        return saved + [label for label in self._new if _identity(label) not in known]

    def revision(self) -> str:
        return vector_fingerprint(self.path)

    def save(self, labels: list[Label]) -> None:
        if len(labels) > MAX_LABELS:
            raise GroundshiftError(f"That is past the limit of {MAX_LABELS:,} labels. Delete some.")
        shapes = np.array([shape for _, shape in labels], object)
        columns: dict[str, Any] = {"class": np.array([clean_name(name) for name, _ in labels], object)}
        about = {"format_version": str(FORMAT_VERSION), "scene": self._scene, "merged": " ".join(self._merged)}
        # QGIS asks which to open where a layer mixes points and polygons.
        kind = "MultiPolygon" if np.isin(shapely.get_type_id(shapes), (3, 6)).all() else "Unknown"
        if self.path.with_name(f"{self.path.name}-wal").exists():
            raise GroundshiftError(f"{self.path} is open in another program, such as QGIS. Close it there first.")
        self.path.parent.mkdir(exist_ok=True)
        with replacing(self.path) as scratch:
            append_layer(scratch, "labels", kind, shapes, columns, self._grid, about)
        self._new = []


def _identity(label: Label) -> tuple[str, float, float]:
    name, shape = label
    return name, round(shape.centroid.x, 1), round(shape.centroid.y, 1)
