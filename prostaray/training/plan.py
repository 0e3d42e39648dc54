"""What one fold trains, and the batches that follow from it."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from prostaray.models.augmentation import Draws
from prostaray.models.settings import Precision
from prostaray.models.stage import Batch, Stage, Weights
from prostaray.training.state import State

# From the validation examples, their errors in the last epoch and the training examples, to the chance of drawing each.
Sampler = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Plan:
    """The stages that one fold trains, and the examples that it may draw."""

    name: str
    stages: tuple[Stage, ...]
    training: np.ndarray  # positions in the run's list of examples
    validation: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    seed: int = 0
    sampler: Sampler | None = None  # without one, examples are drawn uniformly
    precision: Precision = "auto"
    initial: Weights = field(default_factory=dict)

    @property
    def steps(self) -> int:
        """The steps of all its stages."""
        return sum(stage.schedule.steps for stage in self.stages)

    def steps_done(self, state: State) -> int:
        """How many of them a state has behind it."""
        return sum(stage.schedule.steps for stage in self.stages[: state.stage]) + state.step

    def effort(self, steps_done: int) -> int:
        """The cost of the first steps, for the estimate of time left."""
        total = 0
        for stage in self.stages:
            total += stage.step_cost * min(max(steps_done, 0), stage.schedule.steps)
            steps_done -= stage.schedule.steps
        return total

    def key(self, stage: Stage) -> tuple[int, ...]:
        """The seed of a stage's random numbers."""
        return self.seed, zlib.crc32(self.name.encode()), zlib.crc32(stage.name.encode())


@dataclass(frozen=True, eq=False)
class BatchSchedule:
    """A stretch of steps. A batch depends on nothing but its schedule and step, so any process can make it, again."""

    stage: Stage
    key: tuple[int, ...]
    steps: range
    training: np.ndarray
    probabilities: np.ndarray | None = None
    rank: int = 0
    workers: int = 1

    def chosen(self, step: int) -> np.ndarray:
        """The examples of a step's batch."""
        rng = np.random.default_rng([*self.key, step])
        return rng.choice(self.training, self.stage.schedule.batch, p=self.probabilities)

    def batch(self, examples: Sequence[Any], step: int, device: torch.device) -> Batch:
        """This worker's share. Each draw has its own seed, so the shares add up to one worker's batch."""
        places = list(enumerate(self.chosen(step)))[self.rank :: self.workers]
        rngs = [np.random.default_rng([*self.key, step, place + 1]) for place, _ in places]
        return self.stage.draw([examples[chosen] for _, chosen in places], Draws(rngs, device))

    def batches(self, examples: Sequence[Any], device: torch.device) -> Iterator[Batch]:
        """Each step's batch, in order."""
        return (self.batch(examples, step, device) for step in self.steps)
