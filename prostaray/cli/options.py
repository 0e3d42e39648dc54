"""The options and the output that several commands share."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prostaray.storage.location import Location

if TYPE_CHECKING:
    from prostaray.runs.summary import Summary

READING = {
    "spacing_mm": ("X[,Y[,Z]]", "Pixel size and slice step, for files that state none."),
    "series": (
        "PATTERN|last|all",
        "The DICOM series: part of its description, or its number. Of a repeated T2, the last or all.",
    ),
    "structure": ("NAME[,NAME]", "The gland's name in an RTSTRUCT, SEG or .seg.nrrd. Several are merged."),
    "labels": ("N[,N]|all", "The mask values that make up the gland."),
    "channel": ("N[,N]|all", "The channels to read, from 0. Of a DICOM study: t2, adc and high_b."),
    "learn": ("NAME[=VALUE][,...]|all", "Further structures, by name or with their values, as in pz=1,tz=2."),
}
Data = Annotated[str, typer.Argument(metavar="DATA", help="A case table, or a folder in a known layout.")]
Cluster = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster to do the work on.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a result, and nothing else.")]
Tolerance = Annotated[
    float | None, typer.Option(metavar="MM", help="Also give the surface Dice at this tolerance, beside that at 2 mm.")
]
GroupBy = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN[,COLUMN]", help="Also report by these columns. Their values reach the report and MLflow."
    ),
]


def reading(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command these options for reading files, or all of them, in the place of its `**options`."""

    def decorate(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        for name in names or READING:
            option = typer.Option(metavar=READING[name][0], help=READING[name][1], rich_help_panel="Reading files")
            own.append(
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, option]
                )
            )
        command.__signature__, command.__annotations__ = (
            inspect.Signature(own),
            {one.name: one.annotation for one in own},
        )
        return command

    return decorate


def print_summary(summary: "Summary", folder: Location) -> None:
    """Prints the headline figures, and where the report is."""
    from prostaray.evaluation.results import headline_lines

    print(*headline_lines(summary), f"Report: {folder / 'report.html'}", sep="\n")
