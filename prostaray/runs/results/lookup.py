"""Find the records of an output folder, or of one file in it."""

import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from prostaray.data import names
from prostaray.data.cases import Author
from prostaray.data.cohorts.repeats import SUFFIX
from prostaray.errors import InputError
from prostaray.runs.results.corrections import mask_digests, read_back
from prostaray.runs.results.receipts import from_receipts, upgrade_receipts
from prostaray.runs.results.records import FOLDER, Record, Slot, records_in
from prostaray.storage.location import Location
from prostaray.storage.locks import exclusive

SUBFOLDERS = f"{FOLDER}/subfolders"


def prepare_folder(out: Location, folders: Iterable[Location]) -> None:
    """Readies the folders that outputs will go to, and notes those below `out` so that the table finds them."""
    for folder in {out, *folders}:
        if (folder / FOLDER).exists():
            with exclusive(folder / FOLDER):
                upgrade_receipts(folder)
        if folder != out:
            (out / SUBFOLDERS / quote(names.relative_path(folder, out), safe="")).write_text("")


def all_records(out: Location) -> list[tuple[Slot, Record]]:
    """Those of an output folder, and of the subfolders that it was given."""
    folders = [out, *(out / unquote(mark.name) for mark in (out / SUBFOLDERS).files())]
    found = [pair for folder in folders if names.is_within(folder, out) for pair in records_in(folder)]
    split = split_into_series(found)
    return [(slot, record) for slot, record in found if record.files or record.key not in split]


def split_into_series(records: Iterable[tuple[Slot, Record]]) -> set[tuple[str, str]]:
    """The keys of the studies that have a result for each repeated series. Their earlier refusal no longer holds."""
    return {(record.key[0], record.key[1].rpartition(SUFFIX)[0]) for _, record in records if SUFFIX in record.key[1]}


def record_of(file: Location) -> Record | None:
    """The record that lists this file, whether or not the file has changed since."""
    unmapped = re.sub(f"({'|'.join(names.MAP_ENDINGS)})(?=\\.nii\\.gz$)", "", file.name)
    records = [record for name in {file.name, unmapped} for record in Slot.of(file.parent, name).records()]
    return next((record for record in records if file.name in record.files), None) or from_receipts(file)


def author_of(file: Location) -> Author:
    """Whether the file is a model's mask exactly as `segment` wrote it, or was one."""
    record = record_of(file)
    if record is None:
        return "other"
    states = record.states(file.parent)
    is_intact = all(states[name] == "intact" for name, own in record.files.items() if name == file.name or not own.kind)
    if record.files[file.name].from_correction:
        return "corrected"
    if is_intact:
        return "model"
    try:  # a viewer may have saved it again unchanged
        is_same = all(
            record.mask_digests.get(name) == own for name, own in mask_digests(read_back(record, file)).items()
        )
    except InputError:
        is_same = False
    return "model" if is_same else "corrected"
