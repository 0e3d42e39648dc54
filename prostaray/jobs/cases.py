"""The labelled cases of a data set, as every command takes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from prostaray.data.cases import DEFAULT_GROUPS, Case
from prostaray.data.cohorts.case_tables import column_name
from prostaray.data.cohorts.checks import CaseFacts, inspect_case
from prostaray.data.cohorts.datasets import find_cases
from prostaray.data.options import ReadOptions, split_words
from prostaray.distributed.mapping import in_threads
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.jobs.reviewed import holds_results, reviewed_cases
from prostaray.models.methods import Method
from prostaray.progress import tracked
from prostaray.runs.results.lookup import author_of
from prostaray.storage.location import Location

if TYPE_CHECKING:
    from prostaray.runs.run_folder import RunRecord


def labelled_cases(data: Location, options: ReadOptions) -> tuple[list[Case], list[str]]:
    """The cases that can be made out, and what is wrong with the rest."""
    if holds_results(data):
        cases, problems = reviewed_cases(data)
        return list(map(options.applied_to, cases)), problems
    cases, problems = find_cases(data, options)
    return list(map(with_provenance, cases)), problems


def valid_cases(data: Location, options: ReadOptions) -> list[Case]:
    """The cases. A data set with a row or a name that cannot be used is refused."""
    cases, problems = labelled_cases(data, options)
    if problems:
        raise InputError("\n".join(problems))
    return cases


def as_named_in(record: "RunRecord", cases: list[Case]) -> list[Case]:
    """A run of release 0.1.0 knows its DICOM studies by their whole paths."""
    if record.data.cases.keys() != {case.path_name for case in cases}:
        return cases
    renamed = {case.name: case.path_name for case in cases}
    return [replace(case, name=case.path_name, subject=renamed.get(case.subject, case.subject)) for case in cases]


def with_provenance(case: Case) -> Case:
    """The case, saying whether its mask is or was one that `segment` wrote."""
    return replace(case, mask_by=author_of(case.mask)) if case.mask else case


def for_reporting(cases: Sequence[Case], group_by: Sequence[str]) -> list[Case]:
    """The cases without the columns that no report may show."""
    known = dict.fromkeys(column for case in cases for column in (*DEFAULT_GROUPS, *case.columns))
    if unknown := [column for column in group_by if column not in known]:
        raise InputError(f"There is no column `{unknown[0]}` to group by. Give --group-by one of {', '.join(known)}.")
    shown = {"site", *group_by}
    return [
        replace(case, columns={name: cell for name, cell in case.columns.items() if name in shown}, cells={})
        for case in cases
    ]


def parse_columns(listed: str | Sequence[str]) -> tuple[str, ...]:
    """Headings as the user typed them, separated by commas."""
    return tuple(map(column_name, split_words(listed)))


def inspect_cases(
    cases: Sequence[Case],
    method: Method | None,
    specification: Any,
    to_learn: Callable[[Image, Image], Image] = lambda scan, mask: mask,
) -> Iterator[tuple[CaseFacts, Any]]:
    """Reads each case, and yields its facts and what the method keeps of it. What that refuses is among the errors."""

    def inspect(case: Case) -> tuple[CaseFacts, Any]:
        found = inspect_case(case, method)
        if method and found.image and found.mask and not found.facts.errors:
            try:
                return found.facts, method.prepare(found.image, to_learn(found.image, found.mask), specification)
            except InputError as error:
                found.facts.errors.append(f"{case.image}: {error}")
        return found.facts, None

    return tracked("Reading cases", in_threads(inspect, cases), len(cases))
