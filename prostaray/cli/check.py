"""`prostaray check`: every problem of a data set in one pass."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.progress import track

from prostaray.cli.options import (
    ChannelOption,
    LabelsOption,
    SeriesOption,
    SpacingOption,
    StructureOption,
    read_options,
)
from prostaray.data.cases import Case
from prostaray.data.cohorts.checks import Facts, check_cases
from prostaray.data.cohorts.splits import assign
from prostaray.errors import InputError
from prostaray.jobs.cases import labelled_cases
from prostaray.jobs.train.cohort import inspect_and_keep
from prostaray.storage.location import Location

# Each holds a decoded volume.
READERS = 4
MAX_LISTED = 12


def check(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A case table, or a folder in a known layout.")],
    method: Annotated[
        Literal["mr", "trus"] | None, typer.Option(help="Also apply what only this method demands, as `train` will.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, help="How many folds `train` will be asked for.")] = 5,
    spacing_mm: SpacingOption = None,
    series: SeriesOption = None,
    structure: StructureOption = None,
    labels: LabelsOption = None,
    channel: ChannelOption = None,
) -> None:
    """List every problem of a data set in one pass, and sum it up."""
    cases, problems = labelled_cases(Location.parse(data), read_options(spacing_mm, series, structure, labels, channel))
    keep = None
    if method == "mr":
        from prostaray.models.mr.examples import prepare as keep  # type: ignore[assignment]
    console = Console(stderr=True)
    pool = ThreadPoolExecutor(READERS)
    try:
        inspected = pool.map(lambda case: inspect_and_keep(case, method, keep)[0], cases)
        facts = list(
            track(inspected, "Reading", len(cases), console=console, transient=True, disable=not console.is_terminal)
        )
    finally:
        pool.shutdown(cancel_futures=True)
    findings = check_cases(cases, facts, method)
    errors, subjects = problems + findings.errors, len({case.subject for case in cases})
    try:
        assign(cases, folds, 0, {"test": 0.2, "calibration": 0.1} if method == "trus" else {})
    except InputError as refusal:
        if subjects > 1:
            (errors if method else findings.warnings).append(f"`train` would refuse these cases. {refusal}")
    print(
        f"{_counted(len(cases), 'case')} of {_counted(subjects, 'subject')}{', too few to train on' * (subjects == 1)}"
    )
    for title, text in _summary(cases, facts):
        if text:
            print(f"  {title:<18}{text}")
    for case, known in zip(cases, facts, strict=True):
        if known.mask_origin != (case.mask and case.mask.name) and known.mask_origin:
            print(f"  {case.name}: the mask is {known.mask_origin}")
    for warning in findings.warnings:
        print(f"Warning: {warning}")
    for error in errors:
        print(f"Error: {error}")
    print(f"{_counted(len(errors), 'error')}, {_counted(len(findings.warnings), 'warning')}")
    if errors:
        raise typer.Exit(1)


def _summary(cases: Sequence[Case], facts: Sequence[Facts]) -> Iterator[tuple[str, str]]:
    shapes = [known.shape for known in facts if known.shape]
    spacings = [known.spacing_mm for known in facts if known.spacing_mm]
    yield "Columns", _spread(shape[2] for shape in shapes)
    yield "Rows", _spread(shape[1] for shape in shapes)
    yield "Slices", _spread(shape[0] for shape in shapes)
    yield "Pixel size, mm", _spread(value for spacing_mm in spacings for value in spacing_mm[-2:])
    yield "Slice step, mm", _spread(spacing_mm[0] for spacing_mm in spacings if len(spacing_mm) == 3)
    yield "Gland volume, ml", _spread(round(known.gland_ml, 1) for known in facts if known.gland_ml)
    yield "Empty masks", str(sum(known.gland_voxels == 0 for known in facts) or "")
    yield "Sites", _tally(case.site for case in cases)
    yield "Folds", _tally(case.fold for case in cases)
    yield "Splits", _tally(case.split for case in cases)
    yield "DICOM", _tally(f"{known.modality} {known.series}" for known in facts if known.series)


def _spread(values: Iterable[float]) -> str:
    ordered = sorted(values)
    if not ordered:
        return ""
    least, middle, most = (f"{value:.4g}" for value in (ordered[0], median(ordered), ordered[-1]))
    return least if least == most else f"{least} to {most}, median {middle}"


def _tally(values: Iterable[object]) -> str:
    counts = Counter(str(value) for value in values if value not in (None, ""))
    listed = ", ".join(f"{value} ({count})" for value, count in sorted(counts.most_common(MAX_LISTED)))
    return listed + (f" and {len(counts) - MAX_LISTED} more" if len(counts) > MAX_LISTED else "")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
