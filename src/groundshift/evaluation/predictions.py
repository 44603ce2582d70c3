"""A network's predictions on a data set's samples."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from groundshift.datasets.dataset import Dataset, LabelledPair
from groundshift.datasets.layouts import Sample
from groundshift.models.inference import predict_classes
from groundshift.models.network import Network


@dataclass(frozen=True)
class Prediction:
    sample: Sample
    pair: LabelledPair
    classes: NDArray[np.uint8]


def predict_samples(network: Network, dataset: Dataset, samples: Iterable[Sample], tile: int) -> Iterator[Prediction]:
    network.eval()
    for sample in samples:
        pair = dataset.load(sample)
        classes = predict_classes(network, torch.from_numpy(pair.before), torch.from_numpy(pair.after), tile)
        yield Prediction(sample, pair, classes)
