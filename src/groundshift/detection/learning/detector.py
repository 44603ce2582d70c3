"""The detector of `--labels`: it learns a model, saves it, and then is that model's detector."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from groundshift.classes import class_key
from groundshift.datasets.labels import Labels
from groundshift.detection import no_labels
from groundshift.detection.detector import TORCH_THREADS, Detector, Needs, Scene
from groundshift.detection.few_labels import FewLabelDetector, Reader, load_few_label
from groundshift.detection.learning.adapt import adapt, inherited_rows, with_classes
from groundshift.detection.learning.fit_head import fit_head
from groundshift.detection.learning.lessons import Lessons
from groundshift.detection.trained import open_model
from groundshift.imagery.grid import Grid
from groundshift.imagery.pair import Patch
from groundshift.models.card import CARD_NAME, FEW_LABEL, ModelCard, read_card
from groundshift.models.checkpoint import load_checkpoint, save_checkpoint
from groundshift.models.few_label import FewLabel, FewLabelSettings
from groundshift.models.pretrained import describe_source
from groundshift.tiling import Probabilities


class LearningDetector:
    threads = TORCH_THREADS

    def __init__(self, labels: Labels, model: Path | None, backbone: str | None, detail_backbone: str | None) -> None:
        self._labels, self._model = labels, model
        self._backbones = backbone or no_labels.BACKBONE, detail_backbone or no_labels.DETAIL_BACKBONE
        self._start = open_model(model) if model else None
        self.classes = labels.classes
        self.warnings: list[str] = []

    def describe(self) -> dict[str, Any]:
        labels = {"name": self._labels.path.name, "sha256": self._labels.sha256, "classes": self.classes}
        if self._start:
            return {"method": "adapted model", "labels": labels, "adapted": self._start.describe()}
        return {"method": "labels", "labels": labels, "backbones": [*map(describe_source, self._backbones)]}

    def needs(self, grid: Grid) -> Needs:
        return self._start.needs(grid) if self._start else no_labels.needs_at(no_labels.vit_stride(grid))

    def fit(self, scene: Scene) -> dict[str, Any]:
        learned = None if (scene.model_folder / CARD_NAME).exists() else self._learn(scene)
        self._learned = learned or open_model(scene.model_folder, single_use=True)
        learning = read_card(scene.model_folder).learning or {}
        self.warnings = learning["warnings"]
        return self._learned.fit(scene) | {"held_out": learning["held_out"]}

    def __call__(self, patch: Patch) -> Probabilities:
        return self._learned(patch)

    def _learn(self, scene: Scene) -> Detector | None:
        """Saves the model. Returns its detector where that is at hand."""
        lessons, earlier = Lessons(self._labels, scene), read_card(self._model) if self._model else None
        kept = set(map(class_key, self.classes))
        if earlier and len(earlier.classes) > 2 and (lost := [n for n in earlier.classes if class_key(n) not in kept]):
            self._labels.warnings.append(
                f"The map has the labels' classes. To keep the model's {', '.join(lost)}, add polygons of those."
            )

        def save(network: Any, card: ModelCard, accuracy: dict[str, Any]) -> None:
            learning = {"held_out": accuracy, "warnings": self._labels.warnings}
            here = replace(card, classes=self.classes, pixel_size_m=scene.grid.pixel_size_m, learning=learning)
            save_checkpoint(scene.model_folder, network, replace(here, collapsed=False, int8=None))

        if self._model and earlier and earlier.architecture != FEW_LABEL:
            network = with_classes(*load_checkpoint(self._model), self.classes)
            save(network, earlier, adapt(network, lessons, scene))
            return None
        start = None
        if self._model and earlier:
            few_label = load_few_label(self._model)
            start = few_label.head.with_rows(inherited_rows(earlier.classes, self.classes))
        else:
            settings = FewLabelSettings(*self._backbones, no_labels.vit_stride(scene.grid), scene.bands)
            few_label = FewLabel(len(self.classes), settings, pretrained=True)
        reader = Reader.fit(few_label, scene)
        bands = ("red", "green", "blue", *(f"other {n}" for n in range(1, few_label.settings.bands - 2)))
        card = earlier or ModelCard(FEW_LABEL, asdict(few_label.settings), self.classes, {}, scene.tiles.tile, bands)
        save(few_label, card, fit_head(reader, lessons, scene, start))
        return FewLabelDetector(scene.model_folder, reader)
