"""Contour new scans, from files to files."""

import os
from collections.abc import Callable, Sequence
from typing import Unpack

from prostaray.data.cases import with_sweeps_joined
from prostaray.data.cohorts.inputs import without_further_channels
from prostaray.data.options import Reading, ReadOptions
from prostaray.distributed.mapping import map_items
from prostaray.errors import InputError
from prostaray.jobs.loaded_model import LoadedModel, open_model, placed_on
from prostaray.jobs.segment.cores import by_scan
from prostaray.jobs.segment.finding import scans_to_segment
from prostaray.jobs.segment.identifiers import identifier_cells
from prostaray.jobs.segment.overview import has_overview, write_overview
from prostaray.jobs.segment.scans import SegmentScan
from prostaray.jobs.segment.targets import file_target, folder_targets, names_a_file, require_safe
from prostaray.jobs.selection import Selection
from prostaray.progress import listed, say, tracked
from prostaray.runs.results.lookup import prepare_folder
from prostaray.runs.results.records import Result
from prostaray.runs.results.table import has_table, read_table, rebuild_table
from prostaray.storage.location import Address, Location


def segment(
    inputs: Address | Sequence[Address],
    out: Address,
    *,
    model: Address | LoadedModel | None = None,
    format: str | Sequence[str] = (),
    write: str | Sequence[str] = (),
    maps: bool = False,
    identifiers: bool = False,
    device: str | None = None,
    address: str | None = None,
    on_result: Callable[[Result], None] | None = None,
    **reading: Unpack[Reading],
) -> list[Result]:
    """Segments image files, folders of them or of DICOM, or case tables, into the file or folder `out`.

    A scan that fails has its `error`, and the others go on. `on_result` is called as each is finished. Without it, a
    call in which every scan fails raises their errors.
    """
    options = ReadOptions.of(**reading)
    to_file, destination = names_a_file(os.fspath(out)), Location.parse(out)
    sources = [Location.parse(source) for source in ([inputs] if isinstance(inputs, Address) else inputs)]
    loaded = placed_on(open_model(model), device)
    selection = Selection.of(loaded.specification, write, format, maps)
    if identifiers and to_file:
        raise InputError("--identifiers go into a folder's results.csv. Give --out a folder.")
    folder = destination.parent if to_file else destination
    if not to_file:
        read_table(folder)  # refuses another program's
    prepare_folder(folder, ())
    cases, passed_over = scans_to_segment(sources, options, loaded.method.needs_volumes, None if to_file else folder)
    if loaded.specification.channels[1:]:
        cases = without_further_channels(cases, loaded.specification.channel_numbers[0])
    if not (cases := with_sweeps_joined(cases)):
        raise InputError("There is no scan to segment. Give an image file, a folder or a case table.")
    if passed_over:
        say(f"Passed over as masks, previews or no images ({len(passed_over)}): {listed(passed_over, most=3)}")
    targets = [file_target(cases, destination, selection)] if to_file else folder_targets(cases, destination, selection)
    require_safe(targets)
    prepare_folder(folder, (target.folder for target in targets))

    local_files = destination.is_local or any(case.image.is_local for case in cases)
    finished, results = map_items(SegmentScan(loaded), targets, address, local_files, by_scan), []
    try:
        for result in tracked("Segmenting", finished, len(targets)):
            results.append(result)
            if on_result:
                on_result(result)
    finally:
        is_wanted = len(targets) > 1 or any(result.output for result in results)
        if has_table(folder) or (is_wanted and not to_file):
            rebuild_table(folder, identifier_cells(cases, results, folder, identifiers))
    if has_overview(folder) or (len(targets) > 1 and any(result.output for result in results)):
        write_overview(folder)
    if on_result is None and not any(result.output for result in results):
        raise InputError("\n".join(str(result.error) for result in results))
    return results
