"""Compare runs and evaluations, paired by case."""

from collections.abc import Sequence
from typing import Any, Unpack

from prostaray.data.formats.tables import write_csv
from prostaray.data.options import Reading, ReadOptions
from prostaray.errors import InputError
from prostaray.evaluation.comparison import Comparison, compare_results
from prostaray.evaluation.report.html import render
from prostaray.evaluation.results import metrics_rows, read_metrics
from prostaray.jobs.evaluate.pairs import pair_masks
from prostaray.jobs.evaluate.scoring import findings_of, score_pairs
from prostaray.progress import listed
from prostaray.runs.stored import COMPARISON, kind_of, require_free, write_stored
from prostaray.runs.summary import read_summary
from prostaray.storage.location import Address, Location, printable

TABLE, PAGE = "comparison.csv", "comparison.html"
DOUBTS = {
    "trained_on": "The model of {} was trained on these cases",
    "reference_by_model": "In {}, the reference is the model's own mask, so the case is compared apart",
    "reference_corrected": "In {}, the reference began as a model's mask and was corrected",
}


def compare(
    runs: Sequence[Address],
    *,
    reference: Address | None = None,
    region: str = "whole",
    out: Address | None = None,
    **reading: Unpack[Reading],
) -> Comparison:
    """Compares each run or evaluation with the first. With `reference`, one may also be a folder of masks."""
    folders = [] if isinstance(runs, Address) else [Location.parse(run) for run in runs]
    if len(folders) < 2 or len(set(folders)) < len(folders):
        raise InputError("Give two or more different runs or evaluations. The first is the baseline.")
    if out:
        require_free(Location.parse(out), "comparison", (COMPARISON, TABLE, PAGE))
    options = ReadOptions.of(**reading)
    read = {name: _read(folder, reference, options) for name, folder in zip(_names(folders), folders, strict=True)}
    comparison = compare_results({name: rows for name, (rows, _) in read.items()}, region)
    findings = {
        "Only in {} or in the baseline, and left out": comparison.unpaired,
        "Scored against other references in {} than in the baseline": comparison.other_references,
        "Missed in {}, and scored as DSC 0": comparison.missed,
    } | {text: {name: found[kind] for name, (_, found) in read.items()} for kind, text in DOUBTS.items()}
    comparison.notes = [
        f"{text.format(name)} ({len(cases)}): {listed(cases)}."
        for text, by_run in findings.items()
        for name, cases in by_run.items()
        if cases
    ]
    comparison.with_errors = sorted({case for _, found in read.values() for case in found.get("with_errors", ())})
    if out:
        _write(comparison, Location.parse(out))
    return comparison


def _read(folder: Location, reference: Address | None, options: ReadOptions) -> tuple[list[Any], dict[str, list[str]]]:
    """The rows of metrics.csv, and the cases that each finding applies to."""
    if kind_of(folder) in ("run", "evaluation"):
        return read_metrics(folder), read_summary(folder).model_dump(include=set(DOUBTS))
    if reference is None:
        raise InputError(
            f"{folder} is not a finished run or evaluation. If it is a folder of masks, add --reference DATA."
        )
    pairing = pair_masks(folder, Location.parse(reference), options)
    results = score_pairs(pairing.pairs)
    return metrics_rows([scored.score for scored in results if scored.score]), findings_of(pairing, results)


def _names(folders: list[Location]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    paths = [printable(folder.path).split("/") for folder in folders]
    ends = (["/".join(path[-depth:]) for path in paths] for depth in range(1, max(map(len, paths)) + 1))
    return next((names for names in ends if len(set(names)) == len(names)), [repr(folder) for folder in folders])


def _write(comparison: Comparison, folder: Location) -> None:
    rows = [
        {"baseline_run": comparison.baseline, "compared_run": each.run, "group": each.group, "metric": metric}
        | test.model_dump(exclude={"ci95"})
        | dict(zip(("ci95_low", "ci95_high"), test.ci95 or (None, None), strict=True))
        | {"structure": each.structure}
        for each in comparison.comparisons
        for metric, test in each.metrics.items()
    ]
    write_stored(comparison, folder / COMPARISON)
    write_csv(rows, folder / TABLE)
    (folder / PAGE).write_text(render("comparison.html", comparison=comparison))
