"""The keys by which a PACS export joins to clinical data. They go into results.csv, and nowhere else."""

from collections.abc import Sequence
from contextlib import suppress

from prostaray.data.cases import Case
from prostaray.data.names import is_raster
from prostaray.errors import InputError
from prostaray.runs.results.records import Result
from prostaray.runs.results.table import read_table
from prostaray.storage.location import Location

OF_THE_STUDY = {"patient_id": "PatientID", "accession_number": "AccessionNumber", "study_date": "StudyDate"}
COLUMNS = (*OF_THE_STUDY, "series_uid")
Cells = dict[tuple[str, str], dict[str, str]]  # by input and case


def identifier_cells(cases: Sequence[Case], results: Sequence[Result], out: Location, asked: bool) -> Cells:
    """The cells that are missing if `asked`, and always those that a newly read scan may have outdated."""
    rows = {(row["input"], row["case"]): row for row in read_table(out)}
    statuses = {(result.input, result.case): result.status for result in results}
    taken = {title for case in cases for title in case.cells}
    titles = [f"dicom_{column}" if column in taken else column for column in COLUMNS]
    cells = {}
    for case in cases:
        key = str(case.image), case.name
        is_filled = bool(rows.get(key, {}).get(titles[-1]))
        if key in statuses and (statuses[key] == "done" if is_filled else asked):
            cells[key] = dict(zip(titles, _identifiers(case), strict=True))
    return cells


def _identifiers(case: Case) -> list[str]:
    """A study whose series cannot be chosen still has its own, so that the failure shows in a join."""
    if is_raster(case.image):
        return [""] * len(COLUMNS)
    from prostaray.data.formats.dicom.files import parsing
    from prostaray.data.formats.dicom.series import choose_series, files_of, sort_into_series

    with suppress(InputError), parsing(case.image):
        found, chosen = [one for one in sort_into_series(files_of(case))[0] if one.is_image], None
        with suppress(InputError):
            chosen = choose_series(found, case.series, "")
        if series := chosen or (found[0] if len({one.study_uid for one in found}) == 1 else None):
            values = [str(series.header.get(keyword) or "").strip() for keyword in OF_THE_STUDY.values()]
            return [*values, chosen.uid if chosen else ""]
    return [""] * len(COLUMNS)
