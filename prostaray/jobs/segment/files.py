"""Make a result's files, and put them in place without losing anything."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from prostaray.data.formats.images.writing import MASK_SUFFIXES, write_image, write_mask
from prostaray.data.formats.scans import Scan
from prostaray.data.names import MAP_ENDINGS
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.jobs.segment.targets import DICOM_KINDS, FORMATS
from prostaray.models.segmentation import Segmentation
from prostaray.runs.results.records import OutputFile, Record, Slot, sha256_of
from prostaray.storage.hashes import sha256
from prostaray.storage.location import Location


def render(
    files: Mapping[str, str], folder: Location, scan: Scan, segmentation: Segmentation, structure: str, edited: bool
) -> tuple[dict[str, bytes], dict[str, str]]:
    """The content of each file that can be made, a detached header's voxels included, and why any other cannot."""
    errors = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, kind in files.items():
            try:
                _write(kind, scan, segmentation, Location(scratch) / name, structure, edited)
            except InputError as error:
                errors[name] = str(error).replace(scratch, str(folder))
        # A header goes after the data that it names.
        paths = sorted(Path(scratch).iterdir(), key=lambda path: path.name in files)
        return {path.name: path.read_bytes() for path in paths}, errors


def require_replaceable(file: Location, record: Record | None) -> None:
    """Refuses a file that is not exactly as `segment` wrote it for this record."""
    own = record.files.get(file.name) if record else None
    if own.state(file) == "changed" if own else (file.stamp() or (file.exists(),))[0]:
        origin = "was changed after prostaray wrote it" if own else "was not written by `prostaray segment`"
        raise InputError(f"{file} exists and {origin}, so it is left alone. Choose another --out, or move it away.")


def deliver(slot: Slot, earlier: Record | None, record: Record, contents: Mapping[str, bytes]) -> None:
    """Writes the files and their record, and deletes the earlier files that the record no longer lists."""
    dropped = [name for name in (earlier.files if earlier else ()) if name not in record.files]
    for name in [*contents, *dropped]:
        require_replaceable(slot.folder / name, earlier)
    for name in dropped:
        (slot.folder / name).delete()
    for name in contents:
        record.files[name].replaced_sha256 = sha256_of(slot.folder / name)
    if contents:
        slot.save(record)
    for name, content in contents.items():
        (slot.folder / name).write_bytes(content)
        record.files[name].replaced_sha256, record.files[name].stamp = "", (slot.folder / name).stamp()
    if contents or record != earlier:
        slot.save(record)
    if earlier and earlier.key != record.key:
        slot.remove(earlier)


def entry(kind: str, content: bytes, shows: str, from_correction: bool) -> OutputFile:
    """What a record says of a new file."""
    return OutputFile(kind=kind, shows=shows, from_correction=from_correction, sha256=sha256(content))


def _write(kind: str, scan: Scan, segmentation: Segmentation, file: Location, structure: str, edited: bool) -> None:
    mask = segmentation.mask
    if kind in MASK_SUFFIXES:
        write_mask(replace(mask, grid=scan.stored_grid), file, by_model=not edited)
    elif kind in MAP_ENDINGS:
        values = segmentation.probability if kind == "_probability" else segmentation.certainty
        if values is None:
            raise InputError("This model gives no probability and certainty maps.")
        write_image(Image(values.astype("float32"), scan.stored_grid), file)
    elif kind in DICOM_KINDS:
        from prostaray.data.formats.dicom.writing import write_rtstruct, write_seg

        if scan.series is None:
            raise InputError("An RTSTRUCT or SEG needs a DICOM scan.")
        write = write_seg if kind == FORMATS["seg"] else write_rtstruct
        write(replace(mask, grid=scan.stored_grid), scan.series, file, structure, edited)
    else:
        from prostaray.data.formats.outlines import write_contours, write_mesh

        (write_contours if kind == FORMATS["csv"] else write_mesh)(mask, file)
