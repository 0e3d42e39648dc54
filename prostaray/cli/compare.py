"""`prostaray compare`: runs and evaluations, paired by case."""

import json
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from prostaray.cli.options import LabelsOption, SpacingOption, StructureOption, read_options
from prostaray.data.formats.tables import write_csv
from prostaray.data.options import ReadOptions
from prostaray.errors import InputError
from prostaray.evaluation.report.html import LABELS, number, p_value, render
from prostaray.storage.location import Location

JSON, CSV, PAGE = FILES = ("comparison.json", "comparison.csv", "comparison.html")
CHANGES_PRINTED = 5
DOUBTS = {
    "trained_on": "The model of {} was trained on these cases",
    "reference_by_model": "In {}, the reference is prostaray's own unreviewed output",
}


def compare(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN RUN...", help="Runs or evaluations. Each is compared with the first.")
    ],
    reference: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="References for any RUN that is a folder of masks, such as nnU-Net's."),
    ] = None,
    region: Annotated[Literal["whole", "base", "mid", "apex"], typer.Option(help="The part of the gland.")] = "whole",
    out: Annotated[str | None, typer.Option(metavar="DIR", help=f"Also write {', '.join(FILES)} here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")] = False,
    spacing_mm: SpacingOption = None,
    structure: StructureOption = None,
    labels: LabelsOption = None,
) -> None:
    """Compare runs or evaluations, paired by case."""
    # This takes a second to import, which --help need not wait for.
    from prostaray.evaluation.comparison import compare_results

    folders = [Location.parse(run) for run in runs]
    if len(folders) < 2 or len(set(folders)) < len(folders):
        raise InputError("Give two or more different runs or evaluations. The first is the baseline.")
    if out:
        _require_free(Location.parse(out))
    options = read_options(spacing_mm, structure=structure, labels=labels)
    read = [_read(folder, reference, options) for folder in folders]
    rows = {name: rows for name, (rows, _, _) in zip(_names(folders), read, strict=True)}
    comparison = compare_results(rows, region)
    comparison["notes"] = _notes(comparison, {name: seen for name, (_, seen, _) in zip(rows, read, strict=True)})

    for note in comparison["notes"]:
        print(f"Warning: {note}", file=sys.stderr)
    if as_json:
        print(json.dumps(comparison))
    else:
        _print(comparison)
    if out:
        _write(comparison, Location.parse(out))
    if any(failed for _, _, failed in read):
        raise typer.Exit(1)


def _read(
    folder: Location, reference: str | None, options: ReadOptions
) -> tuple[list[dict[str, Any]], dict[str, list[str]], bool]:
    """The rows of metrics.csv, the cases of each of `DOUBTS`, and whether any file was bad."""
    from prostaray.evaluation.results import metrics_rows, read_metrics, read_summary
    from prostaray.jobs.evaluate.pairs import pair_masks
    from prostaray.jobs.evaluate.scoring import score_pairs

    # nnU-Net writes a summary.json of its own beside its masks.
    if (folder / "metrics.parquet").exists():
        return read_metrics(folder), {kind: read_summary(folder).get(kind, []) for kind in DOUBTS}, False
    if reference is None:
        raise InputError(
            f"{folder} is not a finished run or evaluation. If it is a folder of masks, add --reference DATA."
        )
    pairs = pair_masks(folder, Location.parse(reference), options).pairs
    results = score_pairs(pairs)
    rows = metrics_rows([scored.score for scored in results if scored.score])
    doubts = {
        "trained_on": [pair.case.name for pair in pairs if pair.trained_on],
        "reference_by_model": [scored.case for scored in results if scored.reference_by_model],
    }
    return rows, doubts, any(scored.errors for scored in results)


def _names(folders: list[Location]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    paths = [str(folder).split("/") for folder in folders]
    ends = (["/".join(path[-depth:]) for path in paths] for depth in range(1, max(map(len, paths)) + 1))
    return next((names for names in ends if len(set(names)) == len(names)), [repr(folder) for folder in folders])


def _notes(comparison: Mapping[str, Any], doubts: Mapping[str, Mapping[str, list[str]]]) -> list[str]:
    from prostaray.jobs.evaluate.pairs import listed

    findings = {
        "Only in {} or in the baseline, and left out": comparison["unpaired"],
        "Scored against other references in {} than in the baseline": comparison["other_references"],
        "Missed in {}, and scored as DSC 0": comparison["missed"],
    } | {text: {name: own[kind] for name, own in doubts.items()} for kind, text in DOUBTS.items()}
    return [
        f"{text.format(name)} ({len(cases)}): {listed(cases)}."
        for text, by_run in findings.items()
        for name, cases in by_run.items()
        if cases
    ]


def _print(comparison: Mapping[str, Any]) -> None:
    from prostaray.evaluation.statistics import MIN_SUBJECTS

    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 120)
    for each in comparison["comparisons"]:
        console.print(
            f"{each['run']} against {comparison['baseline']} ({each['group']}, {comparison['region']}): "
            f"{each['cases']} cases of {each['subjects']} subjects",
            style="bold",
        )
        table = _table("", "Baseline", "Run", "Difference", "95% interval", "p, t", "p, Wilcoxon")
        for metric, test in each["metrics"].items():
            table.add_row(
                LABELS[metric],
                *_change(test, metric),
                " to ".join(number(end, metric, signed=True) for end in test["ci95"] or [None]),
                p_value(test["p_t_holm"]),
                p_value(test["p_wilcoxon_holm"]),
            )
        console.print(table)
        if each["most_changed"]:
            table = _table("Changed most", "Baseline DSC", "Run DSC", "Difference")
            for change in each["most_changed"][:CHANGES_PRINTED]:
                table.add_row(change["case"], *_change(change["dsc"], "dsc"))
            console.print(table)
    console.print(
        f"Intervals and tests are by subject. An interval needs {MIN_SUBJECTS} subjects, and is not corrected."
    )
    console.print("Each p has Holm's correction over all rows.")


def _table(first: str, *headings: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    for heading in headings:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def _change(values: Mapping[str, Any], metric: str) -> list[str]:
    return [number(values[key], metric, signed=key == "difference") for key in ("baseline", "run", "difference")]


def _require_free(folder: Location) -> None:
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    taken = [folder / name for name in FILES if (folder / name).exists()]
    if taken and not (taken[0].name == JSON and b'"other_references"' in taken[0].read_bytes()):
        raise InputError(f"{taken[0]} was not written by `compare`, and stays as it is. Choose another --out.")


def _write(comparison: Mapping[str, Any], folder: Location) -> None:
    rows = [
        {"baseline_run": comparison["baseline"], "compared_run": each["run"], "group": each["group"], "metric": metric}
        | {key: value for key, value in test.items() if key != "ci95"}
        | dict(zip(("ci95_low", "ci95_high"), test["ci95"] or (None, None), strict=True))
        for each in comparison["comparisons"]
        for metric, test in each["metrics"].items()
    ]
    (folder / JSON).write_text(json.dumps(comparison, indent=2) + "\n")
    write_csv(rows, folder / CSV)
    (folder / PAGE).write_text(render("comparison.html", comparison=comparison))
    print(f"Report: {folder / PAGE}", file=sys.stderr)
