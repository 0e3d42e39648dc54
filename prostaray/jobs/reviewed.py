"""A folder of reviewed results as a data set, and the scans that its results were made from."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from prostaray.data import names
from prostaray.data.cases import Case
from prostaray.data.cohorts.case_tables import described_by
from prostaray.data.cohorts.datasets import case_table, is_described
from prostaray.data.cohorts.subjects import with_subjects
from prostaray.data.formats.scans import Scan, open_scan
from prostaray.data.structures import MAIN
from prostaray.errors import InputError
from prostaray.progress import say
from prostaray.runs.results.corrections import Current, current
from prostaray.runs.results.lookup import all_records
from prostaray.runs.results.records import FOLDER, Record, Slot
from prostaray.runs.results.saved import save_masks
from prostaray.runs.results.scan_place import ScanPlace
from prostaray.runs.results.table import COLUMNS, has_table, read_table
from prostaray.storage.location import Location

LEARNED_FROM = ("accepted", "corrected")


def scan_place(record: Record, folder: Location) -> ScanPlace:
    """Where the record's scan was last seen. Format 1 kept only its path and its series' label."""
    if record.scan:
        return record.scan
    number = (record.result.series or "").removeprefix("series ").partition(" ")[0]
    case = Case("", "", Location.parse(record.result.input), series=number if number.isdecimal() else None)
    return ScanPlace.of(case, [], (), folder)


def scan_case(record: Record, folder: Location) -> Case:
    """The case of the record's scan. It may have moved together with the results."""
    place = scan_place(record, folder)
    for image in place.places(folder):
        with suppress(InputError, OSError):
            if image.exists():
                return place.case(record.result.case, image)
    raise InputError(
        f"The scan {place.places(folder)[0]} is not there. If it has moved, say where to: "
        f"prostaray review {folder} --scans FOLDER"
    )


def reopened_scan(record: Record, folder: Location) -> Scan:
    """The scan's first channel. Any other voxels than those that were segmented are refused."""
    case = scan_case(record, folder)
    scan = open_scan(replace(case, listed_channels=()))
    if scan.image.digest() != record.image_digest or (
        record.true_grid and record.true_grid.shape != scan.image.grid.shape
    ):
        raise InputError(
            f"{case.image} is not the scan that was segmented. Restore it, or say where that is now: "
            f"prostaray review {folder} --scans FOLDER"
        )
    return scan


def holds_results(folder: Location) -> bool:
    """Whether it is an output folder of `segment`, and no data set that results were also written into."""
    if not (folder.is_folder() and (folder / FOLDER).exists()) or case_table(folder) or is_described(folder):
        return False
    records = all_records(folder)
    ours = {slot.folder / name for slot, record in records for name in record.files}
    others = [file for file in names.visible_files(folder) if file not in ours]
    if not records or any(names.is_raster(file) and names.is_named_as_mask(file) for file in others):
        return False
    is_only_ours = all(file.name.lower().endswith(names.COMPANIONS) for file in others)
    return is_only_ours or any(current(*found, trust_stamps=True).is_reviewed for found in records)


def reviewed_cases(folder: Location) -> tuple[list[Case], list[str]]:
    """The accepted and corrected results, and what is wrong with any of them.

    A further structure is learned where a person has edited it in any case. Otherwise it is only the model's own.
    """
    results = [current(slot, record) for slot, record in all_records(folder)]
    taken = [now for now in results if now.result.review in LEARNED_FROM and not now.result.error]
    counts = Counter(now.result.review or now.result.status for now in results)
    tally = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
    if not taken:
        raise InputError(
            f"{folder} holds prostaray's own unreviewed output ({tally}). Accept or correct masks first: "
            f"prostaray review {folder}"
        )
    say(f"{folder} holds {tally}. Only those that are accepted or corrected are taken.")
    rows = {(row["input"], row["case"]): row for row in (read_table(folder) if has_table(folder) else ())}
    learned = _learned(taken)
    repeats = Counter(names.collision_key(now.result.case) for now in taken)
    cases = []
    problems = [str(now.result.error) for now in results if now.result.error and "changed" in now.states.values()]
    for now in taken:
        try:
            case = _case(now, learned, rows.get(now.record.key, now.record.cells))
        except InputError as error:
            problems.append(f"{now.result.case}: {error}")
            continue
        if repeats[names.collision_key(case.name)] > 1:
            path = names.relative_path(now.slot.folder / now.slot.place.name, folder)
            case = replace(case, name=path.replace("/", "_"))
        cases.append(case)
    return with_subjects(cases), problems


def _learned(taken: list[Current]) -> list[str]:
    """Zones are learned as a whole set."""
    edited = dict.fromkeys(name for now in taken for name in now.by_hand if name != MAIN)
    zones = [zone for now in taken if edited.keys() & now.record.zones for zone in now.record.zones]
    return list(dict.fromkeys([*zones, *edited]))


def _case(now: Current, learned: list[str], row: dict[str, str]) -> Case:
    record, slot = now.record, now.slot
    by_hand = {*now.by_hand, *(record.zones if {*now.by_hand} & {*record.zones} else ())}
    cells = {title: cell for title, cell in row.items() if title not in COLUMNS}
    return replace(
        described_by(scan_case(record, slot.folder), cells),
        mask=slot.place / _masks_file(slot, now),
        structure=record.main_structure,
        learn=tuple(dict.fromkeys(learned).items()) or None,
        mask_by="model" if now.digests.get(MAIN) == record.mask_digests.get(MAIN) else "corrected",
        unscored_structures=tuple(name for name in learned if name not in by_hand),
        reviewed_digest=record.image_digest,
    )


def _masks_file(slot: Slot, now: Current) -> str:
    review = now.record.review
    if now.from_files or not (review.history or now.record.model_masks):
        return save_masks(slot, now.record, "reference", now.saved)
    return review.history[review.position] if review.history else now.record.model_masks
