"""One fold inside Ray: in a plain actor, or spread over Ray Train workers. Both run the same loop."""

import os
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ray
import torch

from prostaray.distributed.datasets import SharedList, stream
from prostaray.distributed.gpus import reserved_device
from prostaray.distributed.mailbox import Update
from prostaray.distributed.placement import Placement
from prostaray.models.hardware import resolve_precision
from prostaray.models.stage import Batch
from prostaray.runs.config import ClusterSettings
from prostaray.training.loop import TrainingContext, train
from prostaray.training.plan import BatchSchedule, Plan
from prostaray.training.prefetch import prefetched
from prostaray.training.resident import resident
from prostaray.training.state import State

# Enough for a long run on spot machines, yet a fold that always crashes ends as an error.
MAX_RESTARTS = 20
RESIDENT_SHARE = 0.3  # of a fold's share of its GPU's memory, for its scans


@dataclass(frozen=True, eq=False)
class FoldTask:
    """All that an actor needs to train one plan."""

    plan: Plan
    examples: SharedList
    mailbox: Any
    placement: Placement
    settings: ClusterSettings


class _InRay(TrainingContext):
    def __init__(self, task: FoldTask, device: torch.device) -> None:
        super().__init__(task.examples, device)
        self.task, self.saved_at = task, time.monotonic()
        self.where = {
            "node": ray.get_runtime_context().get_node_id(),
            "process": str(os.getpid()),
            "gpus": ",".join(map(str, ray.get_gpu_ids())),
            "device": device.type,
            "precision": resolve_precision(task.plan.precision, device),
        }

    def batches(self, order: BatchSchedule) -> Iterator[Batch]:
        if order.stage.is_dense and self._resident is not None:
            return order.batches(self._resident, self.device)
        return prefetched(stream(order, self.task.examples, self.task.placement.extract_gpus), self.device)

    @cached_property
    def _resident(self) -> Sequence[Any] | None:
        """The examples, if this fold had better draw from them itself."""
        placement = self.task.placement
        if self.device.type != "cuda":
            # Where no core is left for Ray Data, sending batches through it only costs.
            is_crowded = not (placement.cpus or placement.gpus) and sum(node["Alive"] for node in ray.nodes()) == 1
            return self.examples if is_crowded else None
        share_bytes = placement.gpus * torch.cuda.get_device_properties(self.device).total_memory
        return resident(self.examples, self.task.plan.training.tolist(), self.device, RESIDENT_SHARE * share_bytes)

    def report(self, state: State) -> bool:
        due = not state.step or time.monotonic() - self.saved_at >= self.task.settings.checkpoint_seconds
        stop = self._post(state, due)
        if stop and not due:
            self._post(state, save=True)
        return stop

    def _post(self, state: State, save: bool) -> bool:
        plan = self.task.plan
        saved = state.to_bytes() if save else None
        if save:
            self.saved_at = time.monotonic()
        return ray.get(self.task.mailbox.post.remote(Update(plan.name, plan.steps_done(state), self.where, saved)))


def _train(task: FoldTask, device: torch.device) -> None:
    """Starts from the last checkpoint, so Ray may call it again after any death."""
    torch.set_num_threads(task.placement.threads)
    if not (task.placement.cpus or task.placement.gpus):
        os.nice(4)  # a fold polls for as long as its batches are being made, so where cores are shared those go first
    torch.backends.cudnn.benchmark = True
    saved = ray.get(task.mailbox.latest.remote(task.plan.name))
    train(task.plan, _InRay(task, device), State.from_bytes(saved) if saved else None)


@ray.remote(max_restarts=MAX_RESTARTS, max_task_retries=-1)
class FoldActor:
    """Trains one plan. Ray restarts it if it dies."""

    def train(self, task: FoldTask) -> None:
        """Runs the loop in this actor."""
        _train(task, reserved_device())

    def train_on_workers(self, task: FoldTask) -> None:
        """Runs the loop on Ray Train workers, which share each batch."""
        from ray.train import FailureConfig, RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer, get_device

        placement = task.placement
        # A worker must reserve something, and any share of a CPU could starve Ray Data.
        resources = {"CPU": placement.cpus, "memory": 1 << 20} | ({"GPU": placement.gpus} if placement.gpus else {})
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            TorchTrainer(
                lambda config: _train(config["task"], get_device()),
                train_loop_config={"task": task},
                scaling_config=ScalingConfig(
                    num_workers=task.settings.workers_per_fold,
                    use_gpu=bool(placement.gpus),
                    resources_per_worker=resources,
                ),
                # Train resumes any run of the same name, so each gets a new one.
                run_config=RunConfig(uuid.uuid4().hex, folder, failure_config=FailureConfig(max_failures=MAX_RESTARTS)),
            ).fit()
