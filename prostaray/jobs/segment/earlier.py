"""Find a scan's earlier result in the output folder, and refuse to write over any other."""

from contextlib import suppress

from prostaray.data.formats.scans import Scan
from prostaray.data.structures import MAIN
from prostaray.errors import InputError
from prostaray.jobs.segment.files import require_replaceable
from prostaray.jobs.segment.targets import Target
from prostaray.runs.results.corrections import MASK_KINDS, mask_digests, read_back
from prostaray.runs.results.records import Record, StoredGrid
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location


def earlier_record(target: Target, scan: Scan, image_digest: str) -> Record | None:
    """The record whose files may be kept or replaced for this scan, if any of them is still there."""
    folder, found = target.folder, None
    for record in sorted(target.slot.records(), key=lambda record: record.key != target.key):
        present = [name for name in record.files if (folder / name).exists()]
        in_the_way = [name for name in present if name in target.files]
        if record.key == target.key and present:
            if record.image_digest != image_digest and _is_of_another_series(record, target, scan):
                raise InputError(
                    f"{folder / present[0]} is the result of {record.result.series or f'channel {record.channel or 0}'}"
                    f" of {target.case.image}, and stays. For another, choose another --out, or move that away."
                )
            found = record
        elif in_the_way:
            # The same voxels are the same scan, moved. A file that the user names twice is meant to be replaced.
            if found or not (record.image_digest == image_digest or (record.named_by_user and target.named_by_user)):
                raise InputError(
                    f"{folder / in_the_way[0]} is the result of another scan, {record.result.input}. "
                    "Choose another --out, or give both scans in one command."
                )
            found = record
        elif record.key != target.key and record.files.keys() & target.files.keys():
            # Its file is gone, and the name is about to be taken.
            record.files = {name: own for name, own in record.files.items() if name not in target.files}
            target.slot.save(record) if record.files else target.slot.remove(record)
    for name in target.files:
        if not (found and name in found.files):
            require_replaceable(folder / name, None)
    if found and not found.file_grid and found.image_digest == image_digest:
        complete(found, target.folder, scan)
    return found


def series_digest(scan: Scan) -> str:
    """Tells series apart without keeping their UIDs."""
    return digest(scan.series.uid) if scan.series else ""


def _is_of_another_series(record: Record, target: Target, scan: Scan) -> bool:
    if not record.job:  # format 1 kept the series' label alone
        return bool(scan.series and scan.series.label != record.result.series)
    return (record.series_digest, record.channel or 0) != (series_digest(scan), target.case.channel or 0)


def complete(record: Record, folder: Location, scan: Scan) -> None:
    """Adds what format 1 did not keep: the grids, and which mask each file shows."""
    record.file_grid, record.true_grid = StoredGrid.of(scan.stored_grid), StoredGrid.of(scan.image.grid)
    for name, state in record.states(folder).items():
        if state == "intact" and record.files[name].kind in MASK_KINDS:
            with suppress(InputError):
                digests = mask_digests(read_back(record, folder / name))
                record.files[name].shows, record.mask_digests = digests[MAIN], digests | record.mask_digests
