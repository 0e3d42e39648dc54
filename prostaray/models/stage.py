"""A stage: one network, and how its examples are drawn and scored. A fold trains its stages in turn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prostaray.models.augmentation import Draws
from prostaray.models.settings import Schedule

Batch = dict[str, Tensor]
Weights = dict[str, Tensor]
# Turns a mean over this worker's rows into the mean over all workers' rows, keeping its gradient.
Average = Callable[[Tensor], Tensor]


class Stage(ABC):
    """One network of a fold. Its name is the prefix of its weights, and a part of its seed."""

    name: str
    schedule: Schedule
    epoch_steps: int | None = None  # if set, validation errors are measured this often
    is_dense = False  # if so, its batches are large, and may be made faster than they could be sent
    step_cost = 1  # against the fold's other stages, for the estimate of time left

    @abstractmethod
    def network(self) -> nn.Module:
        """A new, untrained network."""

    @abstractmethod
    def draw(self, examples: Sequence[Any], draws: Draws) -> Batch:
        """Freshly perturbed rows of each example. All randomness comes from `draws`."""

    @abstractmethod
    def loss(self, network: Any, batch: Batch, average: Average) -> Tensor:
        """The loss of a batch."""

    def chances(self, examples: Sequence[Any]) -> np.ndarray | None:
        """The chance of drawing each training example, or None if they are all alike."""
        return None

    def start(self, network: Any, earlier: Weights, examples: Sequence[Any]) -> None:
        """Before the first step. `earlier` holds the finished stages' weights, or those to fine-tune."""
        if own := with_prefix_removed(self.name, earlier):
            network.load_state_dict(own)

    def validate(self, network: Any, examples: Sequence[Any], device: torch.device) -> dict[str, np.ndarray]:
        """Figures for each example, NaN where it has none. Sampling follows the first."""
        raise TypeError(f"the {self.name} stage has no epochs")

    def trained(self, weights: Weights, device: torch.device) -> Any:
        """The network with these weights, ready for inference."""
        return loaded(self.network, self.name, weights, device)


def loaded(make: Callable[[], nn.Module], prefix: str, weights: Weights, device: torch.device) -> Any:
    """A new network with the weights that have this prefix, ready for inference."""
    with torch.device("meta"):
        network = make()
    own = with_prefix_removed(prefix, weights)
    network.load_state_dict({k: v.float() if v.is_floating_point() else v for k, v in own.items()}, assign=True)
    return on_device(network, device).eval().requires_grad_(False)


def on_device(network: nn.Module, device: torch.device) -> nn.Module:
    """Moves a network, and stores its kernels channels-last, which oneDNN and cuDNN run fastest."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for parameter in [*network.to(device).parameters(), *network.buffers()]:
        if parameter.ndim in layouts:
            parameter.data = parameter.data.to(memory_format=layouts[parameter.ndim])
    return network


def with_prefix(prefix: str, weights: Mapping[str, Tensor]) -> Weights:
    """The weights, with a prefix on each name."""
    return {f"{prefix}.{key}": value for key, value in weights.items()}


def with_prefix_removed(prefix: str, weights: Mapping[str, Tensor]) -> Weights:
    """The weights that have this prefix, without it."""
    return {key.removeprefix(f"{prefix}."): value for key, value in weights.items() if key.startswith(f"{prefix}.")}
