"""Between the folds and the driver. Only the driver writes files and MLflow, so folds need no shared disk."""

from dataclasses import dataclass

import ray


@dataclass(frozen=True)
class Update:
    plan: str
    steps_done: int
    where: dict[str, str]  # node, process, devices and precision
    checkpoint: bytes | None = None


@ray.remote(num_cpus=0)
class Mailbox:
    def __init__(self, checkpoints: dict[str, bytes]) -> None:
        self.checkpoints, self.stopping = checkpoints, False
        self.updates: list[Update] = []

    def latest(self, plan: str) -> bytes | None:
        return self.checkpoints.get(plan)

    def post(self, update: Update) -> bool:
        """Returns whether the fold should stop."""
        self.updates.append(update)
        if update.checkpoint:
            self.checkpoints[update.plan] = update.checkpoint
        return self.stopping

    def collect(self, stop: bool) -> list[Update]:
        updates, self.updates, self.stopping = self.updates, [], stop
        return updates
