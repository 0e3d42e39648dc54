"""The record that `segment` keeps of each scan's result, in a hidden folder beside its outputs.

A file that no record lists, or that has changed since, is the user's: a scan, a reference or a corrected mask.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from prostaray.data import names
from prostaray.data.structures import GLAND, MAIN
from prostaray.geometry.image import Grid
from prostaray.models.specification import Structure
from prostaray.runs.results.scan_place import ScanPlace
from prostaray.runs.stored import read_stored
from prostaray.storage.hashes import digest, sha256
from prostaray.storage.location import Location

FOLDER = ".prostaray"
OUTPUT_SUFFIXES = (*names.RASTER_SUFFIXES, *names.DICOM_SUFFIXES, ".contours.csv", ".csv", ".stl", ".ply", ".vtk")
FileState = Literal["intact", "missing", "changed"]


class SliceResult(BaseModel):
    """How one slice of an ultrasound sweep was contoured."""

    agreement: float | None
    shape_model_used: bool
    needs_review: bool


class Result(BaseModel, extra="allow"):
    """What `segment` says of one scan. The fields are the columns of results.csv, and None is unknown.

    Each further structure of the model adds a field, such as `pz_volume_ml`.
    """

    input: str
    case: str
    status: Literal["done", "skipped", "corrected", "failed", "missing"] = "failed"
    output: str | None = None
    needs_review: bool = True
    review_reasons: list[str] = ["not segmented"]
    volume_ml: float | None = None
    ellipsoid_volume_ml: float | None = None
    width_mm: float | None = None
    height_mm: float | None = None
    length_mm: float | None = None
    expected_dsc: float | None = None
    agreement: float | None = None
    shape_model_used: bool | None = None
    trained_on: bool | None = None
    series: str | None = None
    model: str = ""
    error: str | None = None
    review: Literal["pending", "accepted", "corrected", "rejected"] | None = None
    review_note: str | None = None  # why it was rejected
    outputs: list[str] = []
    slices: list[SliceResult] = []
    notes: list[str] = []  # what this command replaced, removed or left alone


class OutputFile(BaseModel):
    """A file as `segment` wrote it."""

    kind: str  # its format's suffix or its map's ending; empty for the voxels beside a detached header
    structures: tuple[str, ...] = (MAIN,)
    shows: str = ""  # names the masks or map that it was made from
    from_correction: bool = False
    superseded: bool = False  # by a later edit in `review`, which it has yet to follow
    sha256: str
    replaced_sha256: str = ""  # a record is written before its files, and a kill may come between them
    stamp: tuple[int, int] | None = None

    def state(self, file: Location, trust_stamp: bool = False) -> FileState:
        """With `trust_stamp`, a file of the same size and time is not read."""
        stamp = file.stamp()
        if stamp is None or not stamp[0]:
            return "missing"
        if trust_stamp and stamp == self.stamp:
            return "intact"
        return {self.replaced_sha256: "missing", self.sha256: "intact"}.get(sha256_of(file), "changed")  # type: ignore[return-value]


class StoredGrid(BaseModel):
    """A `Grid` as JSON."""

    shape: tuple[int, ...]
    spacing_mm: list[float]
    origin_mm: list[float]
    axes: list[list[float]]
    in_patient_frame: bool
    slice_step_known: bool
    stored_as_2d: bool

    @staticmethod
    def of(grid: Grid) -> "StoredGrid":
        """Copies a grid's geometry."""
        return StoredGrid(**{name: np.asarray(getattr(grid, name)).tolist() for name in StoredGrid.model_fields})

    def grid(self) -> Grid:
        """The grid again."""
        return Grid(**{name: np.array(value) if isinstance(value, list) else value for name, value in self})  # type: ignore[arg-type]


class Edit(BaseModel):
    """The masks after a change in `review`."""

    digests: dict[str, str]  # by structure
    measures: dict[str, float | None]
    by_hand: list[str]  # the structures that a person changed. Others are the model's, or only followed


class Review(BaseModel):
    """What a person has done with a result in `review`."""

    revision: int = 0  # counts the changes, so that one made on an outdated view can be refused
    history: list[str] = []  # the file of the masks before the first edit, and after each
    position: int = 0  # in the history. What comes after it was undone
    edit: Edit | None = None  # at that position
    decision: Literal["accepted", "rejected"] | None = None
    decided_on: dict[str, str] = {}  # the digests of the masks that the decision is about
    note: str = ""


class Record(BaseModel):
    """One scan's result: what it was made from, the model's own measures, and its files in this folder."""

    format_version: int = 2
    result: Result
    files: dict[str, OutputFile] = Field(default_factory=dict)
    job: str = ""  # names all that the model's mask depends on
    mask_digests: dict[str, str] = {}  # of the model's masks, by structure
    image_digest: str = ""
    series_digest: str = ""
    channel: int | None = None
    file_grid: StoredGrid | None = None  # the masks' files are on this one
    true_grid: StoredGrid | None = None  # with the spacing that the user gave
    named_by_user: bool = False
    inputs_mark: str = ""  # while it holds, the scan need not be read to know that it is the same
    scan: ScanPlace | None = None
    cells: dict[str, str] = {}  # further columns of its row in results.csv
    main_structure: str = GLAND
    structures: tuple[Structure, ...] = ()
    model_masks: str = ""  # the file beside the record that has the model's own masks and maps
    pictures: str = ""  # the file beside it that has small views of the result
    uncertainty: float | None = None
    traits: list[float] = []  # by which scans are told to be alike
    review: Review = Field(default_factory=Review)

    @property
    def zones(self) -> list[str]:
        """The structures that tile the gland."""
        return [own.name for own in self.structures if own.relation == "divides"]

    @property
    def hidden_files(self) -> set[str]:
        """The names of the files beside the record that it needs."""
        return {self.model_masks, self.pictures, *self.review.history} - {""}

    @property
    def key(self) -> tuple[str, str]:
        """The scan's input and case, which tell it from others."""
        return self.result.input, self.result.case

    def interrupted(self, folder: Location) -> list[str]:
        """The files that a kill may have left as they were before the record was written."""
        return [name for name, own in self.files.items() if own.replaced_sha256 and (folder / name).exists()]

    def states(self, folder: Location, trust_stamps: bool = False) -> dict[str, FileState]:
        """What has become of each of its files."""
        return {name: entry.state(folder / name, trust_stamps) for name, entry in self.files.items()}


class Slot:
    """The records of the outputs that share a name in one folder, such as a.nii.gz, a.stl and a_probability.nii.gz."""

    def __init__(self, folder: Location, base: str) -> None:
        self.folder = folder
        self.place = folder / FOLDER / "results" / (base.lstrip(".") or "_")

    @staticmethod
    def of(folder: Location, file_name: str) -> "Slot":
        """That of a mask's file."""
        return Slot(folder, file_name[: len(file_name) - len(names.suffix(file_name, OUTPUT_SUFFIXES))])

    def records(self) -> list[Record]:
        """Reads them."""
        return list(_read(self.place.files()))

    def save(self, record: Record, earlier: Record | None = None) -> None:
        """Writes a record in the place of its scan's earlier one, and deletes the files that only that needed."""
        self._file(record).write_text(record.model_dump_json())
        for name in earlier.hidden_files - record.hidden_files if earlier else ():
            (self.place / name).delete()

    def remove(self, record: Record) -> None:
        """Deletes a record."""
        self._file(record).delete()

    def _file(self, record: Record) -> Location:
        return self.place / f"{digest(record.key)}.json"


def records_in(folder: Location) -> list[tuple[Slot, Record]]:
    """Those of the outputs directly in this folder."""
    files = (folder / FOLDER / "results").files()
    return [(Slot(folder, file.parent.name), record) for file in files for record in _read([file])]


def sha256_of(file: Location) -> str:
    """A file's hash, or an empty string if there is no such file."""
    return sha256(file.read_bytes()) if file.stamp() else ""


def _read(files: Iterable[Location]) -> Iterator[Record]:
    for file in (file for file in files if file.name.endswith(".json")):
        with suppress(FileNotFoundError):  # another process has just moved it
            yield read_stored(file, Record, "Delete it: the files that it listed are then left alone.")
