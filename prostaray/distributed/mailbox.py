"""Between the folds and the driver. Only the driver writes files and MLflow, so folds need no shared disk."""

from dataclasses import dataclass

import ray


@dataclass(frozen=True)
class Update:
    """A fold's progress, now and then with a checkpoint."""

    plan: str
    steps_done: int
    where: dict[str, str]  # node, process, devices and precision
    checkpoint: bytes | None = None


@ray.remote(num_cpus=0)
class Mailbox:
    """Carries updates to the driver, and the last checkpoint back to a restarted fold."""

    def __init__(self, checkpoints: dict[str, bytes]) -> None:
        self.checkpoints, self.stopping = checkpoints, False
        self.updates: list[Update] = []

    def latest(self, plan: str) -> bytes | None:
        """The plan's newest checkpoint, if it has one."""
        return self.checkpoints.get(plan)

    def post(self, update: Update) -> bool:
        """Returns whether the fold should stop."""
        self.updates.append(update)
        if update.checkpoint:
            self.checkpoints[update.plan] = update.checkpoint
        return self.stopping

    def collect(self, stop: bool) -> list[Update]:
        """Hands over the updates so far, and notes whether the folds should stop."""
        updates, self.updates, self.stopping = self.updates, [], stop
        return updates
