"""Find every problem of a data set in one pass."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Unpack

from prostaray.data.cases import Case
from prostaray.data.cohorts.checks import CaseFacts, check_cases, inspect_scan, unused
from prostaray.data.cohorts.repeats import with_every_series
from prostaray.data.cohorts.splits import assign
from prostaray.data.options import Reading, ReadOptions
from prostaray.distributed.mapping import in_threads
from prostaray.errors import InputError
from prostaray.jobs.case_table import require_new_table, write_case_table
from prostaray.jobs.cases import inspect_cases, labelled_cases
from prostaray.models.methods import method_named
from prostaray.progress import listed, tracked
from prostaray.storage.location import Address, Location


@dataclass
class CheckResult:
    """What `check` found. A data set without errors can be used."""

    cases: int
    subjects: int
    errors: list[str]
    warnings: list[str]
    overview: dict[str, str] = field(repr=False)  # sizes, spacings, volumes, sites, folds and series, in words
    masks: dict[str, str] = field(repr=False)  # by case, the file and structure taken wherever there was a choice


def check(
    data: Address, *, method: str | None = None, folds: int = 5, out: Address | None = None, **reading: Unpack[Reading]
) -> CheckResult:
    """Reads every file of a case table or a folder once. With `method`, also applies what `train` demands.

    A cohort without any mask is checked as scans to segment. `out` is a case table to write, for editing.
    """
    chosen = method_named(method) if method else None
    if out:
        require_new_table(Location.parse(out))
    cases, problems = labelled_cases(Location.parse(data), ReadOptions.of(**reading))
    is_labelled = bool(chosen) or any(case.mask for case in cases)
    if is_labelled:
        facts = [known for known, _ in inspect_cases(cases, chosen, chosen.specification() if chosen else None)]
    else:
        cases = [own for case in cases for own in with_every_series(case)]
        facts = list(tracked("Reading cases", in_threads(inspect_scan, cases), len(cases)))
    findings, subjects = check_cases(cases, facts, chosen), len({case.subject for case in cases})
    findings.warnings.extend(
        f"{case.name}: {case.foreign_masks[0]} was not drawn on the series that is taken, and is no mask of it. "
        "To use it, choose its series with --series."
        for case in cases
        if case.foreign_masks
    )
    if out:
        write_case_table(cases, Location.parse(out))
    try:
        assign(cases, folds, 0, chosen.held_out if chosen else {}, [known.structure_digests for known in facts])
    except InputError as refusal:
        if is_labelled and subjects > 1:  # nobody takes one subject for a training set
            (findings.errors if chosen else findings.warnings).append(f"`train` would refuse these cases. {refusal}")
    masks = {
        case.name: known.mask_origin
        for case, known in zip(cases, facts, strict=True)
        if case.mask and known.mask_origin not in ("", case.mask.name)
    }
    overview = _overview(cases, facts) | (
        {} if is_labelled else {"Masks": "none, so these can be segmented but not trained on"}
    )
    return CheckResult(len(cases), subjects, problems + findings.errors, findings.warnings, overview, masks)


def _overview(cases: Sequence[Case], facts: Sequence[CaseFacts]) -> dict[str, str]:
    shapes = [known.shape for known in facts if known.shape]
    spacings = [known.spacing_mm for known in facts if known.spacing_mm]
    lines = {
        "Columns": _range(shape[2] for shape in shapes),
        "Rows": _range(shape[1] for shape in shapes),
        "Slices": _range(shape[0] for shape in shapes),
        "Pixel size, mm": _range(value for spacing_mm in spacings for value in spacing_mm[-2:]),
        "Slice step, mm": _range(spacing_mm[0] for spacing_mm in spacings if len(spacing_mm) == 3),
        "Gland volume, ml": _range(round(known.gland_ml, 1) for known in facts if known.gland_ml),
        "Empty masks": str(sum(known.gland_voxels == 0 for known in facts) or ""),
        "Structures": _tally(name for known in facts for name in known.structure_digests),
        "Further channels": _tally(name for known in facts for name in known.channels),
        **{f"Unused {kind}": names for kind, names in unused(facts).items()},
        "Sites": _tally(case.site for case in cases),
        "Folds": _tally(case.fold for case in cases),
        "Splits": _tally(case.split for case in cases),
        "DICOM": _tally(f"{known.modality} {known.series}" for known in facts if known.series),
    }
    return {title: text for title, text in lines.items() if text}


def _range(values: Iterable[float]) -> str:
    if not (ordered := sorted(values)):
        return ""
    least, middle, most = (f"{value:.4g}" for value in (ordered[0], median(ordered), ordered[-1]))
    return least if least == most else f"{least} to {most}, median {middle}"


def _tally(values: Iterable[object]) -> str:
    counts = Counter(value for value in values if value not in (None, ""))
    return listed(f"{value} ({count})" for value, count in counts.items())
