from dataclasses import replace

import pytest
import torch
from helpers import CLASSES, planted_pair

import groundshift
from groundshift import GroundshiftError
from groundshift.models.checkpoint import load_checkpoint, save_checkpoint
from groundshift.training.distillation import Teacher, alignment


def test_a_student_comes_closer_to_its_teacher(swift, squares, swift_recipe, tmp_path):
    teacher = Teacher(swift.folder, CLASSES)
    dates = [torch.from_numpy(image).permute(2, 0, 1)[None] / 255 for image in planted_pair(900)[:2]]

    def divergence(name, **options):
        run = groundshift.train(squares, tmp_path / name, recipe=swift_recipe, epochs=15, seed=1, **options)
        return teacher.loss(load_checkpoint(run.folder)[0](*dates), *dates)

    assert divergence("taught", teacher=swift) < 0.9 * divergence("alone")
    with pytest.raises(GroundshiftError, match="holds the teacher"):
        groundshift.train(squares, swift, teacher=swift, overwrite=True)
    with pytest.raises(GroundshiftError, match="same classes"):
        Teacher(swift.folder, ["unchanged", "a", "b"])


def test_alignment_ignores_the_basis_the_scale_and_the_offset_of_features():
    torch.manual_seed(0)
    features, basis = torch.randn(2000, 8), torch.linalg.qr(torch.randn(20, 8))[0].T
    assert alignment(features, 3 * features @ basis + 5) == pytest.approx(1, abs=1e-4)
    assert alignment(features, torch.randn(2000, 20)) < 0.03
    assert alignment(features, torch.ones(2000, 20)) == 0


def test_features_are_compared_between_networks_on_different_grids(swift, trained):
    dates = [torch.from_numpy(image).permute(2, 0, 1)[None] / 255 for image in planted_pair(900, 128, 128)[:2]]

    def feature_term(run):
        teacher, student = Teacher(run.folder, CLASSES), load_checkpoint(swift.folder)[0]
        of_logits = teacher.loss(student(*dates), *dates)
        teacher.teach(student, torch.device("cpu"))
        return (teacher.loss(student(*dates), *dates) - of_logits).item()

    assert feature_term(swift) == pytest.approx(0, abs=0.02) and feature_term(trained) > 0.1


def test_a_collapsed_teacher_is_refused(swift, tmp_path):
    network, card = load_checkpoint(swift.folder)
    save_checkpoint(tmp_path, network, replace(card, collapsed=True))
    with pytest.raises(GroundshiftError, match="has collapsed"):
        Teacher(tmp_path, CLASSES)
