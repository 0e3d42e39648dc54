"""A case: one scan, its mask if it has one, and what its table says of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from prostaray.storage.location import Location

Split = Literal["train", "calibration", "test"]
# Who drew a mask: a model of ours, a person who started from that model's mask, or anyone else.
Author = Literal["model", "corrected", "other"]
Labels = tuple[int, ...] | Literal["all"]
# Any other column may hold names or record numbers, and reaches a report only if the user groups by it.
DEFAULT_GROUPS = ("site", "fold", "split")


# The further structures to read: each one's name, and its values in a plain label image.
Learn = tuple[tuple[str, tuple[int, ...] | None], ...] | Literal["all"]
# The further channels to read: each one's name or number, or both.
Channels = tuple[tuple[str, int | None], ...] | Literal["all"]


@dataclass(frozen=True)
class Channel:
    """Where a further channel of a case is."""

    name: str
    index: int  # its number in the data set
    image: Location | None  # None if this case lacks it
    volume: int | None = None  # of a 4D file
    dicom_files: tuple[Location, ...] = ()
    is_column: bool = False  # of a case table, and so read without being asked for


@dataclass(frozen=True)
class Case:
    """One scan, its mask if it has one, and how to read them."""

    name: str
    subject: str
    image: Location
    mask: Location | None = None
    fold: int | None = None
    split: Split | None = None
    spacing_mm: tuple[float, ...] | None = None  # X[, Y[, Z]], as the user gave it
    position_mm: float | None = None
    frames: tuple["Case", ...] = ()  # if it is a sweep of single images: these, from the base. `image` is the first's
    columns: dict[str, str] = field(default_factory=dict)  # every other column, `site` among them
    series: str | None = None  # pattern for the description of a DICOM series, or its number
    structure: str | None = None  # names in an RTSTRUCT, SEG or .seg.nrrd, separated by commas
    labels: Labels | None = None  # the mask values that make up the gland
    channel: int | None = None  # the volume of a 4D image to read
    path_name: str = (
        ""  # of a DICOM study: its whole path below the folder that was given, as stored results may know it
    )
    dicom_files: tuple[Location, ...] = ()  # where `image` was searched already: this case's share of it
    is_chosen: bool = False  # those files are known to be one series
    rival_masks: tuple[Location, ...] = ()  # other label files found for this scan; the user has to choose
    foreign_masks: tuple[Location, ...] = ()  # of its study, drawn on other series
    mask_is_named: bool = True  # by the user, and not found by a folder's layout
    mask_by: Author = "other"  # as far as the records of `segment` say
    unscored_structures: tuple[str, ...] = ()  # further ones whose labels are the model's own
    reviewed_digest: str = ""  # of the scan, where the mask was reviewed on it
    cells: dict[str, str] = field(default_factory=dict, compare=False)  # its row of a table, as it was typed
    label_names: tuple[tuple[tuple[int, ...], str], ...] = ()  # from dataset.json: a label's values, and its name
    learn: Learn | None = None  # without it, the structures that have a column
    structure_files: tuple[tuple[str, Location | None], ...] = ()  # the columns mask.NAME; None is not labelled
    channels: Channels | None = None  # without them, those that have a column
    first_volume: int | None = None  # of a 4D file, where a model of several channels was trained on it
    listed_channels: tuple[Channel, ...] = ()  # by the table, dataset.json or the DICOM study

    @property
    def site(self) -> str:
        """The hospital or scanner, if the table names one."""
        return self.columns.get("site", "")

    @property
    def groups(self) -> dict[str, str]:
        """Its value in each column, the fold and the split included."""
        known = {"fold": self.fold, "split": self.split}
        return self.columns | {name: str(value) for name, value in known.items() if value is not None}


def sweeps(cases: Iterable[Case]) -> list[list[Case]]:
    """Cases that are segmented together: a subject's positioned slices from base to apex, or one case alone."""
    groups: dict[tuple[str, str], list[Case]] = {}
    for case in cases:
        groups.setdefault(("case", case.name) if case.position_mm is None else ("sweep", case.subject), []).append(case)
    return [sorted(group, key=lambda case: case.position_mm or 0) for group in groups.values()]


def as_sweep(frames: list[Case]) -> Case:
    """Positioned images as one case. It is named after the first, since a subject may be a patient's id."""
    first, *others = frames
    if not others:
        return first
    cells = {title: cell for title, cell in first.cells.items() if all(one.cells.get(title) == cell for one in others)}
    return replace(first, name=f"{first.name}_sweep", frames=tuple(frames), cells=cells)


def with_sweeps_joined(cases: list[Case]) -> list[Case]:
    """Each sweep of single images as one case, after the others."""
    positioned = sweeps(case for case in cases if case.position_mm is not None)
    return [*(case for case in cases if case.position_mm is None), *map(as_sweep, positioned)]
