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


def orthogonalised(matrices: Tensor) -> Tensor:
    """For each of (n, rows, columns): the same singular vectors, with singular values near one."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(4):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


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
        if self.hidden:
            self._muon(rate * MUON_RATE_FACTOR)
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

    def _muon(self, rate: float) -> None:
        """Kernels of one shape are orthogonalised together."""
        values: list[Tensor] = [self.parameters[name] for name in self.hidden]
        gradients = [value.grad for value in values if value.grad is not None]
        means = [self.state[f"mean.{name}"] for name in self.hidden]
        torch._foreach_lerp_(means, gradients, 1 - MOMENTUM)
        updates = list(torch._foreach_lerp(gradients, means, MOMENTUM))
        for shape in dict.fromkeys(value.shape for value in values):
            places = [place for place, value in enumerate(values) if value.shape == shape]
            # Columns may come in any order, and so are taken as they are stored, channels last.
            stacked = torch.stack([updates[place].movedim(1, -1) for place in places])
            together = orthogonalised(stacked.flatten(2)).reshape(stacked.shape).movedim(-1, 2)
            for place, update in zip(places, together, strict=True):
                updates[place] = update
        torch._foreach_mul_(values, 1 - rate * self.schedule.weight_decay * MUON_DECAY_FACTOR)
        torch._foreach_add_(values, updates, alpha=-rate)
