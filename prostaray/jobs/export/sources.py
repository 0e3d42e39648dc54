"""The masks that the arguments of `export` stand for, each with its scan."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from prostaray.data import names
from prostaray.data.cases import Author, Case
from prostaray.data.cohorts.datasets import case_table, is_data_set, mask_case
from prostaray.data.cohorts.inputs import find_scans
from prostaray.data.formats.masks import open_every_structure
from prostaray.data.formats.scans import Scan, open_scan, readable
from prostaray.data.options import ReadOptions
from prostaray.data.structures import GLAND, MAIN, are_all_zones, is_zone
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.jobs.cases import valid_cases, with_provenance
from prostaray.jobs.evaluate.pairs import masks_of_cases
from prostaray.jobs.reviewed import holds_results, reopened_scan
from prostaray.progress import listed, say
from prostaray.runs.results.corrections import Current, current
from prostaray.runs.results.lookup import all_records, record_of
from prostaray.storage.location import Location


@dataclass(frozen=True, eq=False)
class Opened:
    """A mask's structures, on its scan's grid."""

    masks: Mapping[str, Image]  # by name. The gland, if one of them is known to be it, is under MAIN
    gland_name: str
    drawn_by: Author
    scan: Scan
    by_default: tuple[str, ...]  # those that are written if the user names none


@dataclass(frozen=True)
class Exportable:
    """A mask that is yet to be read."""

    name: str  # what its outputs are named after
    mask: Location
    open: Callable[[], Opened]


def find_exportable(mask: Location, scan: Location | None, options: ReadOptions) -> list[Exportable]:
    """A mask file, an output folder of `segment`, a data set, or a folder of masks with the scans of `scan`."""
    with readable(mask):
        is_file = not (mask.is_folder() or case_table(mask))
    if not (is_file or scan) and holds_results(mask):
        return _results(mask)
    if is_file:
        cases = [replace(_only_scan(mask, scan, options), mask=mask) if scan else mask_case(mask, options)]
    elif scan:
        scans = find_scans([scan], options, False, record_of)[0]
        found, left_over = masks_of_cases(mask, [replace(case, mask=case.image) for case in scans])
        if left_over:
            raise InputError(f"{scan} has no scan named like the masks {listed(left_over)}. Name each after its scan.")
        cases = [replace(case, mask=found[case.name], rival_masks=()) for case in scans if case.name in found]
        rejected = {
            now.result.case for pair in all_records(mask) if (now := current(*pair)).result.review == "rejected"
        }
        _say_left_out(rejected)
        cases = [case for case in cases if case.name not in rejected]
    elif is_data_set(mask):
        cases = [case for case in valid_cases(mask, options) if case.mask]
    else:
        cases = [mask_case(file, options) for file in names.visible_files(mask) if names.is_raster(file)]
        cases = [case for case in cases if not names.is_named_as_map(case.image)]
    if not cases:
        raise InputError(
            f"{mask} holds no masks. Give a mask file, a folder of them, or an output folder of `segment`."
        )
    return [
        Exportable(names.case_name(mask.name) if is_file else case.name, case.mask, partial(_open_case, case))
        for case in cases
        if case.mask
    ]


def _only_scan(mask: Location, scan: Location, options: ReadOptions) -> Case:
    cases = find_scans([scan], options, False, record_of)[0]
    named = cases if len(cases) == 1 else [case for case in cases if case.name == names.case_name(mask.name)]
    if len(named) != 1:
        raise InputError(f"{scan} holds {len(cases)} scans. Give --scan the one that {mask} was drawn on.")
    return named[0]


def _open_case(case: Case) -> Opened:
    case = with_provenance(case)
    assert case.mask
    record = record_of(case.mask)
    scan = None
    if case.image != case.mask:
        scan = open_scan(case)
    elif record and record.scan:  # a result knows its scan, unless that has moved
        with suppress(InputError):
            scan = reopened_scan(record, case.mask.parent)
    written = record.files[case.mask.name].structures if record else (MAIN,)
    masks, gland_name, drawn_by = open_every_structure(
        case, scan.image.grid if scan else None, written if written != (MAIN,) else ()
    )
    first = next(iter(masks.values()))
    by_default = tuple(masks)
    if MAIN not in masks and are_all_zones(zones := [name for name in masks if is_zone(name)]):
        masks[MAIN] = Image(np.any([masks[zone].voxels for zone in zones], axis=0), first.grid)
    gland_name = record.main_structure if record and gland_name == GLAND else gland_name
    return Opened(masks, gland_name, drawn_by, scan or Scan(first, first.grid), by_default)


def _results(folder: Location) -> list[Exportable]:
    results = [current(slot, record) for slot, record in all_records(folder)]
    taken = [now for now in results if now.record.files and now.result.review not in ("rejected", None)]
    _say_left_out([now.result.case for now in {*results} - {*taken}])
    if not taken:
        raise InputError(f"{folder} holds no mask that is not rejected. Segment or review its scans first.")
    return [
        Exportable(
            names.relative_path(now.slot.folder / now.slot.place.name, folder).replace("/", "_"),
            Location.parse(now.result.output or now.slot.folder.address),
            partial(_open_result, now),
        )
        for now in taken
    ]


def _say_left_out(cases: Collection[str]) -> None:
    if cases:
        say(f"Left out, as rejected or without a mask ({len(cases)}): {listed(cases)}")


def _open_result(now: Current) -> Opened:
    if now.result.error and not now.digests:
        raise InputError(now.result.error)
    record, masks = now.record, replace(now).saved.masks  # a copy, so that no mask outlasts its export
    written = dict.fromkeys(
        name for own in record.files.values() if own.kind not in ("", *names.MAP_ENDINGS) for name in own.structures
    )
    return Opened(masks, record.main_structure, now.drawn_by, reopened_scan(record, now.slot.folder), tuple(written))
