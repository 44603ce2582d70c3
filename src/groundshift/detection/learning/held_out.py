"""Accuracy on labels that the model did not learn from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundshift.metrics import compute_scores, confusion_matrix

CAVEAT = (
    "These figures are optimistic: the polygons lie on clear cases that someone chose, and most of a scene is "
    "unchanged ground, where false alarms add up. Only a random sample, checked by eye, measures the map."
)


def held_out_accuracy(
    classes: Sequence[str], values: NDArray[np.intp], owners: NDArray[Any], predicted: NDArray[Any]
) -> dict[str, Any]:
    """`values` is each label's class. `owners` and `predicted` are the label and the answer of each held-out pixel."""
    truth = values[owners]
    scores = compute_scores(confusion_matrix(predicted, truth, len(classes)), classes) if len(owners) else None
    pixels = np.bincount(owners, minlength=len(values))
    right = np.bincount(owners, predicted == truth, len(values)) > pixels / 2
    rows = []
    for value, name in enumerate(classes):
        own = values == value
        tested = int((own & (pixels > 0)).sum())
        row = {"name": name, "labels": int(own.sum()), "held_out": tested, "right": int((own & right).sum())}
        known = scores.classes[value] if scores and tested else None
        rows.append(row | {key: known and round(getattr(known, key), 3) for key in ("precision", "recall", "f1")})
    return {"classes": rows, "caveat": CAVEAT}
