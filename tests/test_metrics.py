import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from groundshift.metrics import compute_scores, confusion_matrix

REFERENCE = np.array([[900, 10, 20], [15, 20, 5], [5, 5, 20]])


@pytest.mark.parametrize("scale", [1, 10**9])
def test_reference_vector(scale):
    scores = compute_scores(REFERENCE * scale, "abc")
    assert (scores.oa, scores.miou, scores.sek, scores.fscd) == pytest.approx(
        (0.94, 0.723684, 0.059285, 0.533333), abs=1e-6
    )
    assert (scores.precision, scores.recall) == pytest.approx((50 / 70, 50 / 80))
    assert not scores.collapsed


@given(st.integers(0, 1000), st.integers(2, 20))
def test_agrees_with_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    predicted, true = rng.choice(np.array([*range(classes), 255], np.uint8), (2, 400))
    scores = compute_scores(confusion_matrix(predicted, true, classes), list(map(str, range(classes))))
    known = (predicted != 255) & (true != 255)
    predicted, true = predicted[known], true[known]
    assert scores.f1 == pytest.approx(metrics.f1_score(true > 0, predicted > 0))
    assert scores.oa == pytest.approx(metrics.accuracy_score(true, predicted))
    assert scores.miou == pytest.approx(metrics.jaccard_score(true > 0, predicted > 0, average="macro"))
    assert scores.fscd == pytest.approx(metrics.f1_score(true, predicted, labels=range(1, classes), average="micro"))
    either = (true > 0) | (predicted > 0)
    assert scores.sek == pytest.approx(
        np.exp(scores.iou - 1) * metrics.cohen_kappa_score(true[either], predicted[either])
    )
    recalls = metrics.recall_score(true, predicted, labels=range(classes), average=None, zero_division=0)
    assert [entry.recall for entry in scores.classes] == pytest.approx(recalls)


def test_the_all_unchanged_answer_is_collapsed_and_scores_zero():
    baseline = compute_scores(REFERENCE, "abc").all_unchanged()
    assert baseline.collapsed
    assert (baseline.f1, baseline.sek, baseline.fscd, baseline.oa, baseline.miou) == (0, 0, 0, 0.92, 0.46)


def test_finding_nothing_where_nothing_changed_is_not_collapse():
    assert not compute_scores([[10, 0], [0, 0]], "ab").collapsed
