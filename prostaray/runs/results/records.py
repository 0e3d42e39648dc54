"""The record that `segment` keeps of each scan's result, in a hidden folder beside its outputs.

A file that no record lists, or that has changed since, is the user's: a scan, a reference or a corrected mask.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from prostaray.data import names
from prostaray.data.structures import MAIN
from prostaray.geometry.image import Grid
from prostaray.runs.stored import read_stored
from prostaray.storage.hashes import digest, sha256
from prostaray.storage.location import Location
from prostaray.storage.locks import exclusive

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
    width_mm: float | None = None
    height_mm: float | None = None
    length_mm: float | None = None
    agreement: float | None = None
    shape_model_used: bool | None = None
    trained_on: bool | None = None
    series: str | None = None
    model: str = ""
    error: str | None = None
    review: Literal["pending", "corrected"] | None = None
    outputs: list[str] = []
    slices: list[SliceResult] = []
    notes: list[str] = []  # what this command replaced, removed or left alone


class OutputFile(BaseModel):
    """A file as `segment` wrote it."""

    kind: str  # its format's suffix or its map's ending; empty for the voxels beside a detached header
    structures: tuple[str, ...] = (MAIN,)
    shows: str = ""  # names the masks or map that it was made from
    from_correction: bool = False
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

    @property
    def key(self) -> tuple[str, str]:
        """The scan's input and case, which tell it from others."""
        return self.result.input, self.result.case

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

    def save(self, record: Record) -> None:
        """Writes a record, in the place of its scan's earlier one."""
        self._file(record).write_text(record.model_dump_json())

    def remove(self, record: Record) -> None:
        """Deletes a record."""
        self._file(record).delete()

    def _file(self, record: Record) -> Location:
        return self.place / f"{digest(record.key)}.json"


def records_in(folder: Location) -> list[Record]:
    """Those of the outputs directly in this folder."""
    return list(_read((folder / FOLDER / "results").files()))


def record_of(file: Location) -> Record | None:
    """The record that lists this file, whether or not the file has changed since."""
    unmapped = re.sub(f"({'|'.join(names.MAP_ENDINGS)})(?=\\.nii\\.gz$)", "", file.name)
    records = [record for name in {file.name, unmapped} for record in Slot.of(file.parent, name).records()]
    return next((record for record in records if file.name in record.files), None) or _from_receipts(file)


def is_model_output(file: Location) -> bool:
    """Whether the file is a model's mask, exactly as `segment` wrote it."""
    record = record_of(file)
    if record is None or record.files[file.name].from_correction:
        return False
    states = record.states(file.parent)
    return all(states[name] == "intact" for name, own in record.files.items() if name == file.name or not own.kind)


def upgrade_receipts(folder: Location) -> None:
    """Turns format 1, a receipt for each file, into records."""
    for receipt in (folder / FOLDER).files(recursive=False):
        file = folder / receipt.name.removesuffix(".json")
        if receipt.name.endswith(".json") and (record := _from_receipts(file)):
            slot = Slot.of(folder, next(name for name, own in record.files.items() if own.kind))
            with exclusive(slot.place):
                # Formats that were asked for at different times each have the scan's result.
                for other in slot.records():
                    if other.key == record.key:
                        newer, older = sorted([record, other], key=lambda one: -_written_at(one, folder))
                        record = newer.model_copy(update={"files": older.files | newer.files})
                slot.save(record)
            for name in record.files:
                _receipt_place(folder / name).delete()


def sha256_of(file: Location) -> str:
    """A file's hash, or an empty string if there is no such file."""
    return sha256(file.read_bytes()) if file.stamp() else ""


def _read(files: Iterable[Location]) -> Iterator[Record]:
    for file in (file for file in files if file.name.endswith(".json")):
        with suppress(FileNotFoundError):  # another process has just moved it
            yield read_stored(file, Record, "Delete it: the files that it listed are then left alone.")


def _receipt_place(file: Location) -> Location:
    return file.parent / FOLDER / f"{file.name}.json"


def _receipt(file: Location) -> dict[str, Any]:
    place = _receipt_place(file)
    return json.loads(place.read_bytes()) if place.exists() else {}


def _from_receipts(file: Location) -> Record | None:
    try:
        receipt = _receipt(file)
        result, files = Result.model_validate(receipt["result"]), {}
        outputs = [output.rpartition("/")[2] for output in result.outputs]
        for name in [*outputs, *receipt["files"]]:
            if (own := _receipt(file.parent / name)) and own["job"] == receipt["job"]:
                kind = _kind_of(file.parent / name) if name in outputs else ""
                files[name] = OutputFile(kind=kind, sha256=own["sha256"], replaced_sha256=own["replaced_sha256"])
    except (ValueError, KeyError, TypeError, ValidationError):
        return None
    result.review = "pending"
    is_whole = file.name in files and any(own.kind for own in files.values())
    return Record(result=result, files=files, image_digest=receipt["image_digest"]) if is_whole else None


def _kind_of(file: Location) -> str:
    """Of a file that a receipt lists."""
    if names.is_named_as_map(file):
        return "_" + names.stem(file.name).rpartition("_")[2]
    ending = names.suffix(file.name, OUTPUT_SUFFIXES)
    if ending == ".dcm":
        return ".rtstruct.dcm" if file.exists() and b"RTSTRUCT" in file.read_bytes()[:4096] else ".seg.dcm"
    return ".contours.csv" if ending == ".csv" else ending


def _written_at(record: Record, folder: Location) -> int:
    return max(((folder / name).stamp() or (0, 0))[1] for name in record.files)
