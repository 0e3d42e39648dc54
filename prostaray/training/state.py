"""Everything that a fold needs to go on. Random numbers follow from the seed and the step, so they need no state."""

import json
from dataclasses import dataclass, field

import numpy as np
import torch

from prostaray.models.stage import Weights, with_prefix, with_prefix_removed

Curves = dict[str, list[tuple[int, float]]]


@dataclass(eq=False)
class State:
    """A fold's position, weights, optimiser and learning curves."""

    stage: int = 0
    step: int = 0  # within the stage
    weights: Weights = field(default_factory=dict)  # of every stage so far, by its name
    optimiser: Weights = field(default_factory=dict)
    probabilities: np.ndarray | None = None
    curves: Curves = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """Serialises it as safetensors."""
        import safetensors.torch  # here, so that the loop itself needs only torch, numpy and scipy

        facts = json.dumps({"stage": self.stage, "step": self.step, "curves": self.curves}).encode()
        tensors = with_prefix("weights", self.weights) | with_prefix("optimiser", self.optimiser)
        tensors["facts"] = torch.frombuffer(bytearray(facts), dtype=torch.uint8)
        if self.probabilities is not None:
            tensors["probabilities"] = torch.tensor(self.probabilities)
        return safetensors.torch.save({name: value.detach().cpu().contiguous() for name, value in tensors.items()})

    @staticmethod
    def from_bytes(content: bytes) -> "State":
        """Reads what `to_bytes` wrote."""
        import safetensors.torch

        tensors = safetensors.torch.load(content)
        facts = json.loads(tensors["facts"].numpy().tobytes())
        return State(
            facts["stage"],
            facts["step"],
            with_prefix_removed("weights", tensors),
            with_prefix_removed("optimiser", tensors),
            tensors["probabilities"].numpy() if "probabilities" in tensors else None,
            {name: [(step, value) for step, value in points] for name, points in facts["curves"].items()},
        )
