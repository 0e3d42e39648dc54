"""What a model takes and gives. It is stored with the weights, so editing a default here changes no stored model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from prostaray.models.settings import Settings


@dataclass(frozen=True)
class Expectation(Settings):
    """A linear predictor of a mask's log error, and the limits that a run set with it. There is none without signs."""

    signs: tuple[str, ...] = ()
    centres: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()
    log_error: float = 0.0  # at the centres
    min_dsc: float = 0.0
    max_blank: float = 1.0
    max_plainness: float = 99.0
    min_agreement: float = 0.87  # held-out masks come from one fold, so only a gross disagreement is added


@dataclass(frozen=True)
class Structure(Settings):
    """A further structure, and how it lay to the gland and the others in the training masks."""

    name: str
    relation: Literal["divides", "inside", "beyond"]
    disjoint_from: tuple[str, ...] = ()  # these never overlap it; "gland" may be among them


@dataclass(frozen=True)
class Specification(Settings):
    """Each method adds its preprocessing values and review thresholds.

    A stored model that lacks a field gets its default, so a new field's default must keep the earlier behaviour.
    """

    main_structure: str = "Prostate"
    structures: tuple[Structure, ...] = ()
    channels: tuple[str, ...] = ("",)  # the name of each input image, such as T2; empty where it is not known
    channel_numbers: tuple[int, ...] = (0,)  # where each was in a 4D file or among nnU-Net's files
    modalities: tuple[str, ...] = ()  # DICOM's names for what it was trained on, where that is known
    planes: tuple[str, ...] = ("axial",)  # of the training scans' slices

    @property
    def structure_names(self) -> tuple[str, ...]:
        """The gland, and then the further structures."""
        return "gland", *(own.name for own in self.structures)

    def overlapping(self, names: Sequence[str]) -> tuple[str, str] | None:
        """Two of these structures that may share voxels, if there are any."""
        apart = [{own.name, other} for own in self.structures for other in own.disjoint_from]
        return next((pair for pair in combinations(names, 2) if set(pair) not in apart), None)
