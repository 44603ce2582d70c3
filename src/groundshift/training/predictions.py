"""A network's predictions on a data set's samples."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundshift.datasets.dataset import Dataset, LabelledPair
from groundshift.datasets.layouts import Sample
from groundshift.models.inference import predict_tiles
from groundshift.models.network import Network
from groundshift.tiling import Probabilities, classify


@dataclass(frozen=True)
class Prediction:
    sample: Sample
    pair: LabelledPair
    classes: NDArray[np.uint8]


def predict_samples(
    network: Network, dataset: Dataset, samples: Iterable[Sample], tile: int, noise: float = 0, tta: bool = False
) -> Iterator[Prediction]:
    """`noise` is the deviation of Gaussian noise on images scaled 0 to 1. Every model meets the same noise."""
    network.eval()

    def predict(before: NDArray[Any], after: NDArray[Any], turns: int = 0) -> Probabilities:
        turned = np.rot90(before, turns, (-2, -1)), np.rot90(after, turns, (-2, -1))
        return np.rot90(predict_tiles(network, [turned])[0], -turns, (-2, -1))

    def averaged(before: NDArray[Any], after: NDArray[Any]) -> Probabilities:
        return np.asarray(np.mean([predict(before, after, turns) for turns in range(4)], 0))

    for number, sample in enumerate(samples):
        pair = dataset.load(sample)
        images = np.stack([pair.before, pair.after])
        if noise:
            draws = np.random.default_rng(number).standard_normal(images.shape, np.float32)
            images = (images / np.float32(255) + np.float32(noise) * draws).clip(0, 1)
        classes = classify(averaged if tta else predict, images[0], images[1], tile)
        yield Prediction(sample, pair, classes)
