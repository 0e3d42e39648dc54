"""The fold runner that both methods share: an actor a plan, watched and checkpointed by the driver."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from prostaray.distributed.capacity import capacity
from prostaray.distributed.cluster import beside_driver, nodes_with_cpus
from prostaray.distributed.datasets import SharedList
from prostaray.distributed.mailbox import Mailbox, Update
from prostaray.distributed.placement import place
from prostaray.distributed.private import start_data_actor_here
from prostaray.distributed.worker import FoldActor, FoldTask
from prostaray.errors import InputError
from prostaray.runs.checkpoints import Checkpoints
from prostaray.runs.config import ClusterSettings
from prostaray.training.plan import Plan
from prostaray.training.state import State

POLL_SECONDS, STOP_SECONDS = 0.5, 20


def train_folds(
    plans: Sequence[Plan],
    examples: SharedList,
    checkpoints: Checkpoints,
    settings: ClusterSettings,
    on_update: Callable[[Update], None],
) -> list[State]:
    """Trains what is left of each plan, and returns their final states."""
    saved = {plan.name: content for plan in plans if (content := checkpoints.latest(plan.name))}
    waiting = []
    for plan in plans:
        state = State.from_bytes(saved[plan.name]) if plan.name in saved else State()
        on_update(Update(plan.name, plan.steps_done(state), {}))
        if plan.steps_done(state) < plan.steps:
            waiting.append(plan)

    def receive(update: Update) -> None:
        if update.checkpoint:
            checkpoints.save(update.plan, update.steps_done, update.checkpoint)
            saved[update.plan] = update.checkpoint
        on_update(update)

    if waiting:
        check_divisible(plans, settings.workers_per_fold)
        # Placed as if none were done, so that a resumed fold has the same threads and so the same rounding.
        placement = place(len(plans), settings, capacity(settings))
        mailbox = Mailbox.options(scheduling_strategy=beside_driver()).remote(saved)  # type: ignore[attr-defined]
        try:
            start_data_actor_here()
            _watch([FoldTask(plan, examples, mailbox, placement, settings) for plan in waiting], receive)
        finally:
            ray.kill(mailbox)
    return [State.from_bytes(saved[plan.name]) for plan in plans]


def check_divisible(plans: Sequence[Plan], workers: int) -> None:
    """Refuses a batch that the workers of a fold cannot share evenly."""
    for stage in (stage for plan in plans for stage in plan.stages):
        if stage.schedule.batch % workers:
            raise InputError(
                f"The {stage.name} stage's batch of {stage.schedule.batch} cannot be split evenly over {workers} "
                "workers. Change its batch, or cluster.workers_per_fold."
            )


def _start(task: FoldTask) -> tuple[ray.ObjectRef, Any]:
    alone, placement = task.settings.workers_per_fold == 1, task.placement
    options: dict[str, Any] = {"num_cpus": 0, "scheduling_strategy": beside_driver()}
    if alone:
        options = {"num_cpus": placement.cpus, "num_gpus": placement.gpus, "scheduling_strategy": "SPREAD"}
        options |= {} if placement.cpus or placement.gpus else {"label_selector": nodes_with_cpus()}
    actor = FoldActor.options(**options).remote()  # type: ignore[attr-defined]
    return (actor.train if alone else actor.train_on_workers).remote(task), actor


def _watch(waiting: list[FoldTask], receive: Callable[[Update], None]) -> None:
    mailbox, at_once = waiting[0].mailbox, waiting[0].placement.at_once
    running: dict[ray.ObjectRef, Any] = {}
    with _noted_signals() as signals:
        try:
            while running or (waiting and not signals):
                while waiting and len(running) < at_once and not signals:
                    running.update([_start(waiting.pop(0))])
                finished = ray.wait(list(running), timeout=POLL_SECONDS)[0]
                for update in ray.get(mailbox.collect.remote(bool(signals))):
                    receive(update)
                for result in finished:
                    # At once, so that the autoscaler can release its machine.
                    ray.kill(running.pop(result))
                    ray.get(result)
                if signals and (len(signals) > 1 or time.monotonic() - signals[0][1] > STOP_SECONDS):
                    break
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), InputError):
                raise cause from None
            if not signals:
                raise
        finally:
            for result, actor in running.items():
                ray.cancel(result, recursive=False)  # or Ray announces that it will retry
                ray.kill(actor)
    if signals:
        signal.raise_signal(signals[0][0])
        raise KeyboardInterrupt  # should the caller's handler have let it pass


@contextmanager
def _noted_signals() -> Iterator[list[tuple[int, float]]]:
    """Ctrl-C and SIGTERM are listed with their time instead of ending the process, so that folds can save first."""
    noted: list[tuple[int, float]] = []
    handled = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda n, _: noted.append((n, time.monotonic()))) for number in handled}
    try:
        yield noted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
