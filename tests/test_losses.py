"""Each loss against a second implementation that shares no code with it."""

import numpy as np
import pytest
import torch
from scipy.spatial import distance
from sklearn.metrics import jaccard_score
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from groundshift.training.losses import total_loss
from groundshift.training.recipe import LossWeights

EVERY_TERM = LossWeights(focal=1, dice=1, lovasz=1, cross_entropy=1)


def example(classes=3):
    generator = torch.Generator().manual_seed(0)
    return 2 * torch.randn(2, classes, 5, 6, generator=generator), torch.randint(
        classes, (2, 5, 6), generator=generator
    )


def loss(logits, target, **weights):
    return total_loss(logits, target, LossWeights(**weights), torch.ones(logits.shape[1])).item()


def test_focal_matches_torchvision():
    logits, target = example(2)
    expected = sigmoid_focal_loss(logits[:, 1] - logits[:, 0], target.float(), alpha=-1, gamma=2, reduction="mean")
    assert loss(logits, target, focal=1) == pytest.approx(expected.item(), rel=1e-5)


def test_weighted_cross_entropy_matches_pytorch():
    logits, target = example()
    target[0, :2] = 255
    weights = torch.tensor([1.0, 3.0, 7.0])
    expected = F.cross_entropy(logits, target, weights, ignore_index=255)
    assert total_loss(logits, target, LossWeights(cross_entropy=1), weights) == pytest.approx(expected.item(), rel=1e-5)


def test_dice_and_lovasz_of_a_certain_answer_match_scipy_and_scikit_learn():
    logits, target = example()
    predicted, true = logits.argmax(1).ravel().numpy(), target.ravel().numpy()
    dice = np.mean([distance.dice(predicted == value, true == value) for value in range(3)])
    assert loss(1e4 * logits, target, dice=1) == pytest.approx(dice, rel=1e-5)
    assert loss(1e4 * logits, target, lovasz=1) == pytest.approx(1 - jaccard_score(true, predicted, average="macro"))


def test_lovasz_matches_its_definition_as_an_integral_over_level_sets():
    logits, target = example()
    expected = []
    for value in range(3):
        truth = (target == value).ravel().numpy()
        errors = np.abs(truth - logits.softmax(1)[:, value].ravel().numpy())
        levels = np.unique([0, *errors])
        jaccard_losses = [1 - jaccard_score(truth, truth ^ (errors > level)) for level in levels[:-1]]
        expected.append(np.diff(levels) @ jaccard_losses)
    assert loss(logits, target, lovasz=1) == pytest.approx(np.mean(expected), rel=1e-5)


def test_equation_11_is_the_weighted_sum():
    logits, target = example()
    parts = (
        0.4 * loss(logits, target, focal=1) + 0.3 * loss(logits, target, dice=1) + 0.3 * loss(logits, target, lovasz=1)
    )
    assert loss(logits, target, focal=0.4, dice=0.3, lovasz=0.3) == pytest.approx(parts, rel=1e-5)


def test_unknown_pixels_count_for_nothing():
    logits, target = example()
    expected = total_loss(logits[..., :4], target[..., :4], EVERY_TERM, torch.ones(3))
    target[..., 4:] = 255
    result = total_loss(logits.requires_grad_(), target, EVERY_TERM, torch.ones(3))
    result.backward()
    assert result.item() == pytest.approx(expected.item())
    assert not logits.grad[..., 4:].any() and logits.grad[..., :4].all()


def test_a_wholly_unknown_batch_has_no_loss_and_no_gradient():
    logits, target = example()
    result = total_loss(logits.requires_grad_(), torch.full_like(target, 255), EVERY_TERM, torch.ones(3))
    result.backward()
    assert result == 0 and not logits.grad.any()
