"""Find the scans to segment. Reading every DICOM header is slow, so an output folder remembers what its inputs held."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace

from prostaray.data.cases import Case
from prostaray.data.cohorts.inputs import find_scans, studies_among
from prostaray.data.cohorts.repeats import SUFFIX
from prostaray.data.options import ReadOptions
from prostaray.runs.cache import ResultCache
from prostaray.runs.results.lookup import all_records, record_of
from prostaray.runs.results.records import FOLDER
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location, printable

FEW_FILES = 200  # these are read again sooner than they are remembered


def scans_to_segment(
    sources: Sequence[Location], options: ReadOptions, volumes_only: bool, out: Location | None
) -> tuple[list[Case], list[Location]]:
    """The cases, and the files that are passed over. A study that `out` knows already keeps its name there."""
    if out is None:
        return find_scans(sources, options, volumes_only, record_of)
    cache = ResultCache(out / FOLDER / "studies", tuple[str, list[Case]])

    def remembered(folder: Location, files: list[Location], options: ReadOptions) -> list[Case]:
        is_plain = folder.is_local and all(
            file.path == printable(file.path) for file in files
        )  # JSON holds only valid text
        if len(files) < FEW_FILES or not is_plain:
            return studies_among(folder, files, options)
        state = digest(asdict(options), [(file.path, file.change_mark()) for file in files])
        earlier_state, cases = cache.get(folder.path) or ("", [])
        if state != earlier_state:
            cache.put(folder.path, (state, cases := studies_among(folder, files, options)))
        return cases

    cases, passed_over = find_scans(sources, options, volumes_only, record_of, remembered)
    return _as_named_before(cases, out), passed_over


def _as_named_before(cases: list[Case], out: Location) -> list[Case]:
    studies = [case for case in cases if case.path_name]
    before: dict[str, list[str]] = {}
    for _, record in all_records(out) if studies else ():
        before.setdefault(record.result.input, []).append(record.result.case)
    shared = Counter(case.image for case in studies)

    def named(case: Case) -> Case:
        known = before.get(str(case.image), []) if case.path_name else []
        if case.name in known or not known:
            return case
        if case.path_name in known:
            return replace(case, name=case.path_name)
        is_same = len(known) == shared[case.image] == 1 and not re.search(rf"{SUFFIX}[\d-]*$", known[0])
        return replace(case, name=known[0]) if is_same else case

    return list(map(named, cases))
