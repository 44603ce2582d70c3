"""Choosing the detector from a request's options and the kind of its images."""

from dataclasses import replace
from pathlib import Path

from groundshift.detection.detector import Detector
from groundshift.detection.indices import IndexDetector
from groundshift.detection.kinds import kind_named
from groundshift.detection.no_labels import NoLabelDetector
from groundshift.detection.radar import RadarDetector
from groundshift.detection.trained import open_model
from groundshift.errors import GroundshiftError
from groundshift.imagery.inputs import Inputs
from groundshift.models.card import read_card
from groundshift.pipeline.request import Method, Request
from groundshift.vectors.labels import Labels


def with_model_defaults(request: Request) -> Request:
    """The request with its model's bands and sensor type as defaults, so that the model sees what it was trained on."""
    if not request.method.model:
        return request
    card, options = read_card(Path(request.method.model)), request.options
    if options.radar is None and not card.reads_radar:
        options = replace(options, radar=False)
    before, after = (
        card.chosen_bands if bands is None else bands for bands in (options.before_bands, options.after_bands)
    )
    return replace(request, options=replace(options, before_bands=before, after_bands=after))


def choose_detector(method: Method, inputs: Inputs) -> Detector:
    model, sources = Path(method.model) if method.model else None, (inputs.before.source, inputs.after.source)
    if method.labels:
        labels = Labels(Path(method.labels), method.class_column)
        from groundshift.detection.fewshot.detector import FewShotDetector  # PyTorch takes seconds to import
        from groundshift.detection.fewshot.features import FeatureExtractor

        return FewShotDetector(labels, FeatureExtractor(model, method.backbone, method.detail_backbone))
    if model:
        return open_model(model)
    if method.anychange:
        from groundshift.detection.anychange import AnyChangeDetector

        return AnyChangeDetector()
    if not inputs.is_radar and (radar := next((source for source in sources if source.stack), None)):
        raise GroundshiftError(
            f"{radar.label} is radar and the other date is not, so all the ground would look changed. Give two of one "
            "kind, or --labels to learn from. If the files mislead, say what both are with --radar or --no-radar."
        )
    if method.find is None:
        return RadarDetector() if inputs.is_radar else NoLabelDetector(method.spectral, method.backbone)
    kind = kind_named(method.find)
    return RadarDetector(kind.name) if inputs.is_radar and kind.radar else IndexDetector(kind, *sources)
