"""What the page shows of a case, whether it is a result of `segment` or a run's prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from prostaray.evaluation.pictures import Picture
from prostaray.geometry.guidance import Guidance
from prostaray.geometry.image import Image


class Outdated(Exception):
    """A change was made on masks that have since been changed elsewhere."""


class NoSuchCase(Exception):
    """The folder has no case of this key."""


@dataclass(frozen=True)
class Entry:
    """A row of the worklist."""

    key: str
    name: str
    state: str  # its review, or why it has none
    flags: Sequence[str]
    volumes_ml: Mapping[str, float | None]  # by structure
    figures: Mapping[str, float | None]  # by label
    note: str = ""
    version: str = ""  # changes with the masks and the review


@dataclass(frozen=True, eq=False)
class Shown:
    """An open case, without its scan."""

    entry: Entry
    masks: Mapping[str, Image]
    references: Mapping[str, Image] = field(default_factory=dict)
    clicks_mm: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    details: Mapping[str, Any] = field(default_factory=dict)


class Cases(Protocol):
    """The cases of the folder that is served."""

    title: str

    def worklist(self) -> list[Entry]:
        """Every case, from the one that is most worth looking at."""

    def shown(self, key: str) -> Shown:
        """A case's masks as they are now."""

    def scan(self, key: str) -> Image:
        """Its scan's first channel."""

    def guidance(self, key: str) -> Guidance | None:
        """What the model saw in it."""

    def pictures(self, key: str) -> tuple[Picture, ...]:
        """Small views of it."""
