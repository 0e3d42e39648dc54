"""The run folder: what it records of how it was made, and who may write in it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prostaray.errors import InputError, require_known_format
from prostaray.runs.checkpoints import Checkpoints
from prostaray.storage.location import Location
from prostaray.storage.locks import LOCK

FORMAT_VERSION = 1
CONFIG = "config.json"
LISTED_DIFFERENCES = 8


@dataclass(frozen=True)
class RunFolder:
    location: Location

    @property
    def model(self) -> Location:
        return self.location / "model"

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.location / "checkpoints")

    @property
    def ledgers(self) -> Location:
        return self.location / "checkpoints" / "results"

    def prediction(self, case: str) -> Location:
        return self.location / "predictions" / f"{case}.nii.gz"

    def read_record(self) -> dict[str, Any] | None:
        """None for a folder that is new or empty. Any other folder that is no run is refused."""
        file = self.location / CONFIG
        if not file.exists():
            if self.location.exists() and (
                not self.location.is_folder() or any(child.name != LOCK for child in self.location.children())
            ):
                raise InputError(f"{self.location} exists and is not a run. Choose a new or empty folder.")
            return None
        try:
            record = json.loads(file.read_bytes())
            require_known_format(record["format_version"], FORMAT_VERSION, self.location)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file} is not the configuration of a run. Choose a new or empty folder.") from error
        return record

    def write_record(self, record: Mapping[str, Any]) -> None:
        (self.location / CONFIG).write_text(json.dumps({"format_version": FORMAT_VERSION, **record}, indent=1) + "\n")

    def require_same(self, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
        before, now = dict(flattened(stored)), dict(flattened(json.loads(json.dumps(asked))))
        changed = [key for key in before | now if before.get(key) != now.get(key)]
        if changed:
            lines = [f"  {key}: was {before.get(key, 'absent')}, is now {now.get(key, 'absent')}" for key in changed]
            more = [f"  and {len(lines) - LISTED_DIFFERENCES} more"] if len(lines) > LISTED_DIFFERENCES else []
            heading = f"{self.location} was started with other data or settings. Restore them, or choose another --out."
            raise InputError("\n".join([heading, *lines[:LISTED_DIFFERENCES], *more]))


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
