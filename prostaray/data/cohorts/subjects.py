"""Find which cases are of one patient where no `subject` column says so.

Record numbers are only compared. Such a subject is named after its first case, so that they reach no output.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from prostaray.data.cases import Case
from prostaray.data.names import collision_key, is_raster

_PERSON = "(patient|pat|pt|subject|subj|participant|person)"
# The usual headings, without spaces and punctuation, from the surest to the least.
HEADINGS = (
    f"{_PERSON}(id|identifier|key|code|number|num|no|nr)",
    "mrn|pid|medicalrecord(number|no)?|(hospital|nhs)(id|number|no)",
    _PERSON,
    f"{_PERSON}s?name",
)


def with_subjects(cases: Sequence[Case]) -> list[Case]:
    """Fills in the missing subjects: from a column such as `Patient ID`, or else from the DICOM header."""
    keys = [None if case.subject else _patient(case) for case in cases]
    first: dict[tuple[str, str], str] = {}
    for key, case in sorted(
        ((key, case) for key, case in zip(keys, cases, strict=True) if key), key=lambda p: p[1].name
    ):
        first.setdefault(key, case.name)
    return [
        replace(case, subject=first[key] if key else case.subject or case.name)
        for key, case in zip(keys, cases, strict=True)
    ]


def _patient(case: Case) -> tuple[str, str] | None:
    for heading in HEADINGS:
        for column, cell in case.columns.items():
            if re.fullmatch(heading, re.sub(r"[\W_]", "", column)):
                # An empty cell is not made up for by a column of names, which an anonymiser may have made all alike.
                return ("id", collision_key(cell)) if cell else _in_header(case)
    return _in_header(case)


def _in_header(case: Case) -> tuple[str, str] | None:
    if is_raster(case.image):
        return None
    from prostaray.data.cohorts.studies import patient_of

    return ("id", collision_key(patient)) if (patient := patient_of(case)) else None
