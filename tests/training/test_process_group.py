import torch

from prostaray.training.process_group import ProcessGroup


def test_every_worker_gets_exactly_the_mean_with_its_own_gradient(monkeypatch):
    values = torch.randn(2, 1000, generator=torch.Generator().manual_seed(0), requires_grad=True)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda own: own.copy_(values.detach().sum(0)))
    peers = ProcessGroup()
    peers.count = 2
    for rank in range(2):
        average = peers.average(values[rank])
        assert torch.equal(average, values.sum(0) / 2)
        (gradient,) = torch.autograd.grad(average.sum(), values)
        assert gradient[rank].eq(1).all() and not gradient[1 - rank].any()
