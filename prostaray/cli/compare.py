"""`prostaray compare`."""

import sys
from typing import Annotated, Any, Literal

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from prostaray.cli.options import AsJson, reading
from prostaray.evaluation.report.html import label, number, p_value
from prostaray.progress import say
from prostaray.storage.location import Location

CHANGES_PRINTED = 5


@reading("spacing_mm", "structure", "labels", "learn")
def compare(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN RUN...", help="Runs or evaluations. Each is compared with the first.")
    ],
    reference: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="References for any RUN that is a folder of masks, such as nnU-Net's."),
    ] = None,
    region: Annotated[Literal["whole", "base", "mid", "apex"], typer.Option(help="The part of the gland.")] = "whole",
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also write the comparison here, as HTML, CSV and JSON.")
    ] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Compare runs or evaluations, paired by case."""
    from prostaray.jobs import compare as job

    comparison = job.compare(runs, reference=reference, region=region, out=out, **options)
    for note in comparison.notes:
        say(f"Warning: {note}")
    print(comparison.model_dump_json()) if as_json else _print(comparison)
    if out:
        say(f"Report: {Location.parse(out) / job.PAGE}")
    if comparison.with_errors:
        raise typer.Exit(1)


def _print(comparison: Any) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 120)
    for each in comparison.comparisons:
        part = comparison.region if each.structure == "gland" else each.structure
        heading = f"{each.run} against {comparison.baseline} ({each.group}, {part})"
        console.print(f"{heading}: {each.cases} cases of {each.subjects} subjects", style="bold")
        table = _table("", "Baseline", "Run", "Difference", "95% interval", "p, t", "p, Wilcoxon")
        for metric, test in each.metrics.items():
            interval = " to ".join(number(end, metric, signed=True) for end in test.ci95 or [None])
            tests = p_value(test.p_t_holm), p_value(test.p_wilcoxon_holm)
            table.add_row(label(metric), *_change(dict(test), metric), interval, *tests)
        console.print(table)
        if each.most_changed:
            table = _table("Changed most", "Baseline DSC", "Run DSC", "Difference")
            for change in each.most_changed[:CHANGES_PRINTED]:
                table.add_row(change["case"], *_change(change["dsc"], "dsc"))
            console.print(table)
    console.print(
        "Intervals and tests are by subject. Intervals need five; each p has Holm's correction over all rows."
    )


def _table(first: str, *headings: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    for heading in headings:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def _change(values: dict[str, Any], metric: str) -> list[str]:
    return [number(values[key], metric, signed=key == "difference") for key in ("baseline", "run", "difference")]
