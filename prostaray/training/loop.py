"""The fold loop. It runs as it is in a plain process; Ray replaces its `TrainingContext`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prostaray.errors import InputError
from prostaray.models.hardware import autocast, keep_freed_memory
from prostaray.models.stage import Batch, Stage, on_device, with_prefix, with_prefix_removed
from prostaray.training.optimiser import Optimiser
from prostaray.training.plan import BatchSchedule, Plan
from prostaray.training.process_group import ProcessGroup
from prostaray.training.state import State

REPORT_STEPS = 20


@dataclass
class TrainingContext:
    """Where batches come from and where progress goes."""

    examples: Sequence[Any]
    device: torch.device

    def batches(self, schedule: BatchSchedule) -> Iterator[Batch]:
        """Makes the schedule's batches, in this process."""
        return schedule.batches(self.examples, self.device)

    def report(self, state: State) -> bool:
        """Called wherever the fold could go on from `state`, whose tensors are live. Returns whether to stop."""
        return False


def train_step(
    stage: Stage, network: nn.Module, optimiser: Optimiser, batch: Batch, step: int, plan: Plan, group: ProcessGroup
) -> Tensor:
    """Takes one step, and returns the loss without waiting for the GPU."""
    with autocast(next(iter(batch.values())).device, plan.precision):
        loss = stage.loss(network, batch, group.average)
    if loss.requires_grad:
        network.zero_grad()
        loss.backward()
        group.average_gradients(network.parameters())
        optimiser.step(step)
    return loss.detach()


def train(plan: Plan, context: TrainingContext, state: State | None = None) -> State:
    """Goes on from `state` until every stage is done, or until told to stop."""
    keep_freed_memory()
    state, group = state or State(), ProcessGroup()
    while state.stage < len(plan.stages):
        for _ in _train_stage(plan, context, state, group):
            if group.from_leader(partial(context.report, state)):
                return state
    return state


def _train_stage(plan: Plan, context: TrainingContext, state: State, group: ProcessGroup) -> Iterator[None]:
    """Advances `state`, and yields whenever it is whole."""
    stage = plan.stages[state.stage]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(np.random.SeedSequence(plan.key(stage)).generate_state(1)[0]))
        network = on_device(stage.network(), context.device)
    if state.step:
        network.load_state_dict(with_prefix_removed(stage.name, state.weights))
    else:
        stage.start(network, plan.initial | state.weights, [context.examples[i] for i in plan.training])
    optimiser = Optimiser(network, stage.schedule, state.optimiser)
    state.weights |= with_prefix(stage.name, network.state_dict())
    state.optimiser = optimiser.state

    total, chances = stage.schedule.steps, stage.chances([context.examples[i] for i in plan.training])
    epoch = stage.epoch_steps or total
    for first in range(state.step // epoch * epoch, total, epoch):
        steps = range(state.step, min(first + epoch, total))
        batches = BatchSchedule(
            stage,
            plan.key(stage),
            steps,
            plan.training,
            _combined(chances, state.probabilities),
            group.rank,
            group.count,
        )
        losses = []
        for batch in context.batches(batches):
            losses.append(train_step(stage, network, optimiser, batch, state.step, plan, group))
            state.step += 1
            if state.step % REPORT_STEPS == 0 or state.step == steps.stop:
                _record(state, f"{stage.name} loss", float(torch.stack(losses).mean()), plan)
                losses = []
                if state.step < steps.stop:
                    yield
        if stage.epoch_steps and len(plan.validation):
            state.probabilities = group.from_leader(partial(_validate, plan, stage, network, context, state))
        if state.step == total:
            state.stage, state.step, state.optimiser, state.probabilities = state.stage + 1, 0, {}, None
        yield


def _combined(one: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    if one is None or other is None:
        return other if one is None else one
    return one * other / (one * other).sum()


def _validate(
    plan: Plan, stage: Stage, network: nn.Module, context: TrainingContext, state: State
) -> np.ndarray | None:
    figures = stage.validate(network.eval(), [context.examples[i] for i in plan.validation], context.device)
    network.train()
    for name, values in figures.items():
        if not np.isnan(values).all():
            _record(state, f"validation {name}", float(np.nanmean(values)), plan)
    errors = np.nan_to_num(next(iter(figures.values())))
    return plan.sampler(plan.validation, errors, plan.training) if plan.sampler else None


def _record(state: State, curve: str, value: float, plan: Plan) -> None:
    if not math.isfinite(value):
        raise InputError(
            f"Training diverged: {plan.name}'s {curve} is {value} at step {state.step}. Lower its learning_rate."
        )
    state.curves.setdefault(curve, []).append((state.step, value))
