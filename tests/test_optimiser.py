import pytest
import torch
from torch import nn

from groundshift.training import muon
from groundshift.training.optimiser import make_optimiser, set_rates
from groundshift.training.state import Progress, load_state, save_state

RATE = 0.01


def layers():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 16, 3), nn.Conv2d(16, 16, 3, groups=16))
    return network.to(memory_format=torch.channels_last)


def optimiser_of(network, name, weight_decay=0):
    set_rates(optimiser := make_optimiser(network, RATE, weight_decay, name), 1)
    return optimiser


def step(network, optimiser, seed):
    network(torch.randn(4, 3, 16, 16, generator=torch.Generator().manual_seed(seed))).square().mean().backward()
    optimiser.step()
    optimiser.zero_grad()


@pytest.mark.parametrize("in_bf16", [True, False])
def test_muon_moves_a_kernel_along_its_orthogonalised_momentum(monkeypatch, in_bf16):
    monkeypatch.setattr(muon, "has_bf16", lambda device: in_bf16)
    network = layers()
    optimiser, weight = optimiser_of(network, "muon", weight_decay=2), network[1].weight
    first, second = torch.randn(2, *weight.shape) * torch.linspace(1, 8, 16).view(-1, 1, 1, 1)
    for gradient in (first, second):
        start, weight.grad = weight.detach().clone(), torch.empty_like(weight).copy_(gradient)
        optimiser.step()
    update = (start * (1 - 2 * RATE) - weight.detach()).flatten(1) / RATE
    left, _, right = torch.linalg.svd((second + 0.95 * (second + 0.95 * first)).flatten(1), full_matrices=False)
    assert torch.cosine_similarity(update.flatten(), (left @ right).flatten(), 0) > 0.97
    assert update.square().mean().sqrt() == pytest.approx(0.2, rel=0.2)


def test_muon_treats_each_of_two_equal_shapes_by_itself():
    def stepped(count):
        torch.manual_seed(0)
        network = nn.Sequential(*(nn.Linear(8, 16, bias=False) for _ in range(2)))
        for weight, scale in zip(network.parameters(), (1, 1e-4), strict=True):
            weight.grad = scale * torch.randn_like(weight)
        optimiser_of(network[-count:], "muon").step()
        return network[1].weight

    assert torch.allclose(stepped(2), stepped(1), atol=RATE / 50)


def test_muon_leaves_the_other_parameters_to_adamw():
    ours, reference = layers(), layers()
    step(ours, optimiser_of(ours, "muon"), 0)
    step(reference, optimiser_of(reference, "adamw"), 0)
    differing = [key for key, value in ours.state_dict().items() if not value.equal(reference.state_dict()[key])]
    assert differing == ["1.weight"]


def test_muon_leaves_embeddings_and_normalisation_of_any_shape_to_adamw():
    def stepped(name):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Embedding(8, 8), nn.LayerNorm([8, 8]))
        (network(torch.arange(8)) * torch.randn(8, 8)).sum().backward()
        optimiser_of(network, name).step()
        return network.parameters()

    assert all(map(torch.equal, stepped("muon"), stepped("adamw")))


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_a_saved_state_continues_exactly(name, tmp_path):
    network, resumed = layers(), layers()
    optimiser, resumed_optimiser = optimiser_of(network, name), optimiser_of(resumed, name)
    step(network, optimiser, 0)
    save_state(tmp_path / "state", network, optimiser, Progress())
    load_state(tmp_path / "state", resumed, resumed_optimiser)
    step(network, optimiser, 1)
    step(resumed, resumed_optimiser, 1)
    assert all(map(torch.equal, network.parameters(), resumed.parameters()))
