"""Data parallelism for the fold loop. With no process group, every call is the identity."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


class ProcessGroup:
    """The workers that train one fold together."""

    def __init__(self) -> None:
        joined = dist.is_available() and dist.is_initialized()
        self.rank, self.count = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)

    def average(self, value: Tensor) -> Tensor:
        """All workers' mean with this worker's gradient, so that Dice and RMSE are those of the whole batch."""
        if self.count == 1:
            return value
        total = value.detach().clone()
        dist.all_reduce(total)
        # In this order every worker gets the same bits, so that their weights cannot drift apart.
        return total / self.count + (value - value.detach())

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Replaces each gradient by the mean over all workers."""
        if self.count > 1:
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            flat = self.average(torch.cat([gradient.reshape(-1) for gradient in gradients]))
            for gradient, part in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(part.view(gradient.shape))

    def from_leader(self, decide: Callable[[], T]) -> T:
        """Only the first worker calls `decide`; all get its answer."""
        answer: list[Any] = [decide() if self.rank == 0 else None]
        if self.count > 1:
            dist.broadcast_object_list(answer)
        return answer[0]
