"""Pair predicted masks with their references by case name. No voxel is read here."""

import csv
from dataclasses import dataclass

from prostaray.data import names
from prostaray.data.cases import Case
from prostaray.data.datasets import find_cases, find_masks, is_data_set, mask_case
from prostaray.data.options import ReadOptions
from prostaray.data.receipts import read_receipt
from prostaray.data.scans import readable
from prostaray.data.storage import Location
from prostaray.data.tables import read_csv
from prostaray.errors import InputError

MOST_NAMES_LISTED = 10


@dataclass(frozen=True)
class Pair:
    case: Case  # its mask is the reference
    predicted: Location | None
    review_reasons: tuple[str, ...] = ()
    trained_on: bool = False

    @property
    def has_scan(self) -> bool:
        return self.case.image != self.case.mask


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    without_reference: list[str]


def pair_masks(predicted: Location, reference: Location, options: ReadOptions, split: str | None = None) -> Pairing:
    with readable(predicted), readable(reference):
        two_files = not (predicted.is_folder() or reference.is_folder() or is_data_set(reference))
    if two_files:
        cases = [mask_case(reference, options)]
        masks = {cases[0].name: predicted}
    elif predicted.is_folder() and (reference.is_folder() or is_data_set(reference)):
        cases = _references(reference, options)
        masks = {name: case.image for name, case in find_masks(predicted).items()}
    else:
        raise InputError(
            f"Cannot pair {predicted} with {reference}. Give two mask files, or a folder of predictions and then "
            "a folder or case table of references."
        )
    # A table may keep a layout's suffix in a case's name, which the mask's name has lost.
    found = {case.name: masks.get(case.name) or masks.get(names.case_name(case.name)) for case in cases}
    taken = {found[case.name] for case in cases if case.mask}
    cases = [case for case in cases if case.mask and split in (None, case.split)]
    if not cases:
        wanted = f"no case with a mask and the split `{split}`" if split else "no masks"
        raise InputError(f"{reference} holds {wanted}. Give labelled cases as the reference.")
    if not any(found[case.name] for case in cases):
        raise InputError(
            f"No mask in {predicted} is named like a case of {reference}. Masks: {listed(list(masks)) or 'none'}. "
            f"Cases: {listed([case.name for case in cases])}. Name each mask after its case."
        )
    told = _segment_results(predicted.parent if two_files else predicted)
    pairs = [_pair(case, found[case.name], told) for case in cases]
    return Pairing(pairs, sorted(name for name, mask in masks.items() if mask not in taken))


def listed(cases: list[str]) -> str:
    more = len(cases) - MOST_NAMES_LISTED
    return ", ".join(sorted(cases)[:MOST_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")


def _pair(case: Case, mask: Location | None, told: dict[str, dict[str, str]]) -> Pair:
    if mask and (row := told.get(mask.name)):
        reasons = tuple(filter(None, row.get("review_reasons", "").split("; ")))
        return Pair(case, mask, reasons, row.get("trained_on", "").lower() == "true")
    if mask and (receipt := read_receipt(mask)):  # `segment` writes no table for a single scan
        return Pair(case, mask, tuple(receipt.result["review_reasons"]), bool(receipt.result["trained_on"]))
    return Pair(case, mask)


def _references(reference: Location, options: ReadOptions) -> list[Case]:
    if not is_data_set(reference):
        return list(find_masks(reference, options).values())
    cases, problems = find_cases(reference, options)
    if problems:
        raise InputError("\n".join(problems))
    return cases


def _segment_results(folder: Location) -> dict[str, dict[str, str]]:
    """What `segment` said of each mask, by file name."""
    table = folder / "results.csv"
    try:
        rows = read_csv(table) if table.exists() else []
    except (UnicodeDecodeError, csv.Error):
        return {}  # another tool's
    return {row["output"].rpartition("/")[2]: row for row in rows if row.get("output")}
