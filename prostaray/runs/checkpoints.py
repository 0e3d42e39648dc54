"""Checkpoint files. Each is named for its step and its hash, so a damaged one is known and passed over."""

import hashlib
import re
from dataclasses import dataclass

from prostaray.storage.location import Location

KEPT = 2
_NAME = re.compile(r"(\d{9})-([0-9a-f]{16})\.safetensors")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@dataclass(frozen=True)
class Checkpoints:
    folder: Location

    def save(self, plan: str, steps_done: int, content: bytes) -> None:
        newest = self.folder / plan / f"{steps_done:09}-{_hash(content)}.safetensors"
        newest.write_bytes(content)
        earlier = [file for file in self._files(plan) if file.name[:9] < newest.name[:9]]
        for file in set(self._files(plan)) - {newest, *earlier[: KEPT - 1]}:
            file.delete()

    def latest(self, plan: str) -> bytes | None:
        for file in self._files(plan):
            content = file.read_bytes()
            if _hash(content) == file.name[10:26]:
                return content
        return None

    def keep_only_last(self) -> None:
        for plan in filter(Location.is_folder, self.folder.children()):
            for file in self._files(plan.name)[1:]:
                file.delete()

    def _files(self, plan: str) -> list[Location]:
        """Newest first."""
        return [file for file in (self.folder / plan).files()[::-1] if _NAME.fullmatch(file.name)]
