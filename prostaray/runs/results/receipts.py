"""Format 1 kept a receipt for each output file. These are read as records."""

import json
from typing import Any

from pydantic import ValidationError

from prostaray.data import names
from prostaray.runs.results.records import FOLDER, OUTPUT_SUFFIXES, OutputFile, Record, Result, Slot
from prostaray.storage.location import Location, last_part
from prostaray.storage.locks import exclusive


def upgrade_receipts(folder: Location) -> None:
    """Turns format 1, a receipt for each file, into records."""
    for receipt in (folder / FOLDER).files(recursive=False):
        file = folder / receipt.name.removesuffix(".json")
        if receipt.name.endswith(".json") and (record := from_receipts(file)):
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


def _receipt_place(file: Location) -> Location:
    return file.parent / FOLDER / f"{file.name}.json"


def _receipt(file: Location) -> dict[str, Any]:
    place = _receipt_place(file)
    return json.loads(place.read_bytes()) if place.exists() else {}


def from_receipts(file: Location) -> Record | None:
    try:
        receipt = _receipt(file)
        result, files = Result.model_validate(receipt["result"]), {}
        outputs = [last_part(output) for output in result.outputs]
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
