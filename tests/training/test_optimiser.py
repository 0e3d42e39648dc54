import copy

import pytest
import torch
from torch import nn

from prostaray.models.settings import Schedule
from prostaray.training.optimiser import Optimiser, learning_rate, orthogonalised


@pytest.mark.parametrize(
    ("name", "decay", "reference"),
    [
        ("adam", 0.1, lambda values: torch.optim.AdamW(values, 0.01, weight_decay=0.1)),
        ("sgd", 0.0, lambda values: torch.optim.SGD(values, 0.01, momentum=0.9)),
    ],
)
def test_steps_agree_with_torch(name, decay, reference):
    torch.manual_seed(0)
    ours = nn.Conv2d(8, 8, 3)
    theirs, images = copy.deepcopy(ours), torch.randn(2, 8, 6, 6)
    optimiser, expected = Optimiser(ours, Schedule(10, 2, name, 0.01, decay, False), {}), reference(theirs.parameters())
    for step in range(10):
        for network in (ours, theirs):
            network.zero_grad()
            network(images).square().mean().backward()
        optimiser.step(step)
        expected.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


@pytest.mark.parametrize("shape", [(8, 72), (72, 8)])
def test_orthogonalising_keeps_directions_and_evens_out_their_sizes(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=torch.manual_seed(0)), full_matrices=False)
    core = (
        left.T
        @ orthogonalised(torch.stack([left @ torch.linspace(1, 20, 8).diag() @ right, 99 * left @ right]))[0]
        @ right.T
    )
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert ((core.diag() > 0.6) & (core.diag() < 1.25)).all()


def test_the_rate_warms_up_holds_and_falls_to_nothing():
    rates = [learning_rate(Schedule(steps=100, learning_rate=1), step) for step in (0, 10, 30, 65, 100)]
    assert rates == pytest.approx([0.02, 1, 1, 0.5, 0])
