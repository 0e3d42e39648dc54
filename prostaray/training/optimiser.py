"""Adam, SGD and Muon over named parameters.

torch.optim costs every fold's process 0.9 s and 77 MB at its first step, and rounds otherwise, so a resumed run would
differ. Its Muon takes no convolution kernels, and computes in bfloat16, which is slow on AVX2.
"""

import torch
from torch import Tensor, nn

from prostaray.models.settings import Schedule
from prostaray.models.stage import Weights

MOMENTUM, SQUARE_MOMENTUM, EPSILON = 0.9, 0.999, 1e-8
# Orthogonalised steps have unit singular values, so they take larger rates than Adam's.
MUON_RATE_FACTOR, MUON_DECAY_FACTOR = 5.0, 2.0
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def learning_rate(schedule: Schedule, step: int) -> float:
    """The rate at a step: a short warm-up, a plateau, and a linear fall to zero."""
    done = step / schedule.steps
    return schedule.learning_rate * (min(done / 0.05 + 0.02, 1, (1 - done) / 0.7) if schedule.anneal else 1)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near one."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Optimiser:
    """Updates a network's parameters. Its `state` is plain tensors, for checkpoints."""

    def __init__(self, network: nn.Module, schedule: Schedule, state: Weights) -> None:
        self.schedule = schedule
        self.parameters = dict(network.named_parameters())
        # Muon is for hidden kernels. Stems, heads and vectors are left to Adam.
        self.hidden = [
            name
            for name, parameter in self.parameters.items()
            if schedule.optimiser == "muon"
            and parameter.ndim > 2
            and min(parameter.shape[:2]) >= 8
            and not name.startswith(("structures.", "channels."))
        ]
        self.plain = [name for name in self.parameters if name not in self.hidden]
        self.state = {f"mean.{name}": torch.zeros_like(value) for name, value in self.parameters.items()}
        self.state |= {f"square.{name}": torch.zeros_like(self.parameters[name]) for name in self.plain}
        for key, value in state.items():
            self.state[key].copy_(value)

    @torch.no_grad()
    def step(self, step: int) -> None:
        """Takes the step of this number, from the parameters' gradients."""
        rate = learning_rate(self.schedule, step)
        for name in self.hidden:
            self._muon(name, rate * MUON_RATE_FACTOR)
        values: list[Tensor] = [self.parameters[name] for name in self.plain]
        gradients = [value.grad for value in values if value.grad is not None]
        means = [self.state[f"mean.{name}"] for name in self.plain]
        torch._foreach_mul_(values, 1 - rate * self.schedule.weight_decay)
        if self.schedule.optimiser == "sgd":
            torch._foreach_mul_(means, MOMENTUM)
            torch._foreach_add_(means, gradients)
            torch._foreach_add_(values, means, alpha=-rate)
            return
        squares = [self.state[f"square.{name}"] for name in self.plain]
        torch._foreach_lerp_(means, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - SQUARE_MOMENTUM)
        scales = torch._foreach_sqrt(torch._foreach_div(squares, 1 - SQUARE_MOMENTUM ** (step + 1)))
        torch._foreach_add_(scales, EPSILON)
        torch._foreach_addcdiv_(values, means, scales, value=-rate / (1 - MOMENTUM ** (step + 1)))

    def _muon(self, name: str, rate: float) -> None:
        value, mean = self.parameters[name], self.state[f"mean.{name}"]
        assert value.grad is not None
        mean.lerp_(value.grad, 1 - MOMENTUM)
        update = orthogonalised(value.grad.lerp(mean, MOMENTUM).reshape(len(value), -1))
        value.mul_(1 - rate * self.schedule.weight_decay * MUON_DECAY_FACTOR)
        value.add_(update.reshape(value.shape), alpha=-rate)
