"""Checkpoint files. Each is named for its step and its hash, so a damaged one is known and passed over."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from prostaray.storage.hashes import digest
from prostaray.storage.location import Location

KEPT = 2
_NAME = re.compile(r"(\d{9})-([0-9a-f]{16})\.safetensors")


@dataclass(frozen=True)
class Checkpoints:
    """A folder with a subfolder of saved states for each plan."""

    folder: Location

    def save(self, plan: str, steps_done: int, content: bytes) -> None:
        """Writes a state, and deletes all earlier ones but the last."""
        newest = self.folder / plan / f"{steps_done:09}-{digest(content)}.safetensors"
        newest.write_bytes(content)
        earlier = [file for file in self._files(plan) if file.name[:9] < newest.name[:9]]
        for file in set(self._files(plan)) - {newest, *earlier[: KEPT - 1]}:
            file.delete()

    def latest(self, plan: str) -> bytes | None:
        """The newest state that is whole, if there is one."""
        return next(filter(None, map(_whole, self._files(plan))), None)

    def curves(self) -> dict[str, Any]:
        """The learning curves so far, by plan."""
        plans = [plan.name for plan in self.folder.children()]
        return {plan: curves for plan in plans if (curves := next(filter(None, map(_curves, self._files(plan))), None))}

    def keep_only_last(self) -> None:
        """Deletes all but each plan's newest state."""
        for plan in filter(Location.is_folder, self.folder.children()):
            for file in self._files(plan.name)[1:]:
                file.delete()

    def _files(self, plan: str) -> list[Location]:
        """Newest first."""
        return [file for file in (self.folder / plan).files()[::-1] if _NAME.fullmatch(file.name)]


def _whole(file: Location) -> bytes | None:
    try:
        return content if digest(content := file.read_bytes()) == file.name[10:26] else None
    except FileNotFoundError:  # a newer one has just taken its place
        return None


@lru_cache(maxsize=64)
def _curves(file: Location) -> Any:
    from prostaray.training.state import State  # brings in torch, which an evaluation does not need

    return State.from_bytes(content).curves if (content := _whole(file)) else None
