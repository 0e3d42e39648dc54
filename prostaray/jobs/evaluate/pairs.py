"""Pair predicted masks with their references: by case name, or by the DICOM series that they were drawn on."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from prostaray.data import names
from prostaray.data.cases import Case, as_sweep, sweeps
from prostaray.data.cohorts.datasets import find_masks, is_data_set, mask_case, mask_files
from prostaray.data.formats.scans import read_raster, readable
from prostaray.data.formats.tables import read_csv
from prostaray.data.options import ReadOptions
from prostaray.errors import InputError
from prostaray.geometry.metrics import SURFACE_TOLERANCE_MM
from prostaray.jobs.cases import for_reporting, valid_cases, with_provenance
from prostaray.progress import listed
from prostaray.runs.results.corrections import current
from prostaray.runs.results.lookup import record_of
from prostaray.runs.results.records import Slot
from prostaray.storage.location import Location, last_part

MOST_LABELS = 32  # an image with more values is a scan


@dataclass(frozen=True)
class Pair:
    """A case, whose mask is the reference, and its prediction with what `segment` said of that."""

    case: Case
    predicted: Location | None
    review_reasons: tuple[str, ...] = ()
    trained_on: bool = False
    tolerance_mm: float = SURFACE_TOLERANCE_MM

    @property
    def has_scan(self) -> bool:
        """False where the reference is a loose mask."""
        return self.case.image != self.case.mask


@dataclass(frozen=True)
class Pairing:
    """The pairs to score, and the names of the predictions that are left over."""

    pairs: list[Pair]
    without_reference: list[str]


def pair_masks(
    predicted: Location,
    reference: Location,
    options: ReadOptions,
    split: str | None = None,
    group_by: Sequence[str] = (),
) -> Pairing:
    """Takes two files, or a folder of predictions and a folder or table of references."""
    with readable(predicted), readable(reference):
        two_files = not (predicted.is_folder() or reference.is_folder() or is_data_set(reference))
    if two_files:
        cases = [with_provenance(mask_case(reference, options))]
        found, left_over = {cases[0].name: predicted}, list[str]()
    elif predicted.is_folder() and (reference.is_folder() or is_data_set(reference)):
        if is_data_set(reference):
            cases = _with_predicted_sweeps(valid_cases(reference, options), predicted)
        else:
            cases = [with_provenance(case) for case in find_masks(reference, options).values()]
        found, left_over = masks_of_cases(predicted, cases)
    else:
        raise InputError(
            f"Cannot pair {predicted} with {reference}. Give two mask files, or a folder of predictions and then "
            "a folder or case table of references."
        )
    cases = [case for case in for_reporting(cases, group_by) if case.mask and split in (None, case.split)]
    if not cases:
        wanted = f"no case with a mask and the split `{split}`" if split else "no masks"
        raise InputError(
            f"{reference} holds {wanted}; prostaray's own output does not count. Give labelled cases as the reference."
        )
    if not any(case.name in found for case in cases):
        raise InputError(
            f"No mask in {predicted} is named like a case of {reference}, apart from the cases' own files. "
            f"Masks: {listed(left_over) or 'none'}. Cases: {listed([case.name for case in cases])}. "
            "Name each mask after its case."
        )
    told = _segment_results(predicted.parent if two_files else predicted)
    return Pairing([_pair(case, found.get(case.name), told) for case in cases], left_over)


def _with_predicted_sweeps(cases: list[Case], folder: Location) -> list[Case]:
    """Positioned images are scored as one volume where `segment` wrote one for them, and otherwise each by itself."""
    predicted = mask_files(folder)
    joined = [own for own in map(as_sweep, sweeps(cases)) if own.frames and own.name in predicted]
    taken = {frame.name for own in joined for frame in own.frames}
    return [*(case for case in cases if case.name not in taken), *(replace(own, position_mm=None) for own in joined)]


def masks_of_cases(folder: Location, cases: list[Case]) -> tuple[dict[str, Location], list[str]]:
    """Each labelled case's prediction, and the names of the other masks. No case's own file is a prediction."""
    given = {file.identity for case in cases for file in (case.image, case.mask, *case.rival_masks) if file}
    groups = {
        name: [file for file in files if file.identity not in given] for name, files in mask_files(folder).items()
    }
    labelled = [case for case in cases if case.mask]
    # A table may keep a layout's suffix in a case's name, which the mask's name has lost.
    # An output folder may know a study by its whole path.
    candidates = {
        case.name: groups.get(case.name) or groups.get(names.case_name(case.name)) or groups.get(case.path_name, [])
        for case in labelled
    }
    taken = {file for files in candidates.values() for file in files}
    left_over = {name for name, files in groups.items() if not taken.issuperset(files)}
    others = [
        file
        for file in names.visible_files(folder)
        if not (names.is_raster(file) or file.name.lower().endswith(names.COMPANIONS) or file.identity in given)
    ]
    if others and (wanting := [case for case in labelled if not candidates[case.name]]):
        drawn, unused = _dicom_predictions(folder, others, wanting, {case.name for case in labelled})
        candidates, left_over = candidates | drawn, left_over | unused
    return {name: _only(files, name) for name, files in candidates.items() if files}, sorted(left_over)


def _dicom_predictions(
    folder: Location, files: list[Location], cases: list[Case], every_name: set[str]
) -> tuple[dict[str, list[Location]], set[str]]:
    """A file that is not named after a case, and not in a folder that is, belongs to the series that it names."""
    from prostaray.data.formats.dicom.labels import belongs_to, label_sets
    from prostaray.data.formats.dicom.series import series_of

    sets, unreadable = label_sets(files)
    by_name, nameless = defaultdict(list), {}
    for file, labels in ({one.location: one for one in sets} | dict.fromkeys(unreadable)).items():
        parts = [names.case_name(file.name), *names.relative_path(file.parent, folder).split("/")[::-1]]
        if (name := next((part for part in parts if part in every_name), None)) and (labels or name == parts[0]):
            by_name[name].append(file)
        elif labels:
            nameless[file] = labels
    drawn = {}
    for case in cases:
        # A reference that is a folder holds its label file.
        drawn[case.name] = [file for file in by_name[case.name] if case.mask and not names.is_within(file, case.mask)]
        if nameless and not drawn[case.name] and not names.is_raster(case.image):
            with suppress(InputError):  # reported when the scan is read
                series = series_of(case)
                drawn[case.name] = [
                    file
                    for file, labels in nameless.items()
                    if belongs_to(labels, series) and case.mask and not names.is_within(file, case.mask)
                ]
    used = {file for files in drawn.values() for file in files}
    return drawn, {names.case_name(file.name) for file in nameless if file not in used}


def _only(files: list[Location], name: str) -> Location:
    if len(files) > 1:
        files = [file for file in files if not _is_scan(file)] or files
    if len(files) > 1 and (record := record_of(files[0])) and all(file.name in record.files for file in files):
        # Formats of one result. Its first output is the corrected one, if any is.
        outputs = current(Slot.of(files[0].parent, files[0].name), record).result.outputs
        if len({file.parent for file in files}) == 1:
            return min(files, key=lambda file: outputs.index(str(file)) if str(file) in outputs else len(outputs))
    if len(files) > 1:
        raise InputError(f"{files[0]} and {files[1]} could both be the prediction of case {name}. Move one away.")
    return files[0]


def _is_scan(file: Location) -> bool:
    try:
        return names.is_raster(file) and len(np.unique(read_raster(file).values)) > MOST_LABELS
    except InputError:
        return False


def _pair(case: Case, mask: Location | None, told: dict[str, dict[str, str]]) -> Pair:
    if mask and (record := record_of(mask)):
        return Pair(case, mask, tuple(record.result.review_reasons), bool(record.result.trained_on))
    if mask and (row := told.get(mask.name)):  # the masks were copied without their hidden records
        reasons = tuple(filter(None, row.get("review_reasons", "").split("; ")))
        return Pair(case, mask, reasons, row.get("trained_on", "").lower() == "true")
    return Pair(case, mask)


def _segment_results(folder: Location) -> dict[str, dict[str, str]]:
    """What `segment` said of each mask, by file name."""
    table = folder / "results.csv"
    try:
        rows = read_csv(table) if table.exists() else []
    except (UnicodeDecodeError, csv.Error):
        return {}  # another tool's
    return {last_part(row["output"]): row for row in rows if row.get("output")}
