"""The options of every command that reads scans or masks."""

from typing import Annotated

import typer

from prostaray.data.options import ReadOptions, parse_labels, parse_spacing

PANEL = "Reading files"

SpacingOption = Annotated[
    str | None,
    typer.Option(
        "--spacing-mm",
        metavar="X[,Y[,Z]]",
        help="Pixel size and slice step, for files that state none.",
        rich_help_panel=PANEL,
    ),
]
SeriesOption = Annotated[
    str | None,
    typer.Option(
        "--series",
        metavar="PATTERN",
        help="The DICOM series to read: part of its description (* and ? match anything), or its number.",
        rich_help_panel=PANEL,
    ),
]
StructureOption = Annotated[
    str | None,
    typer.Option(
        "--structure",
        metavar="NAME[,NAME]",
        help="The gland's name in an RTSTRUCT, SEG or .seg.nrrd. Several are merged.",
        rich_help_panel=PANEL,
    ),
]
LabelsOption = Annotated[
    str | None,
    typer.Option(
        "--labels", metavar="N[,N]|all", help="The mask values that make up the gland.", rich_help_panel=PANEL
    ),
]
ChannelOption = Annotated[
    int | None,
    typer.Option("--channel", min=0, help="The volume of a 4D image to read, from 0.", rich_help_panel=PANEL),
]
GroupByOption = Annotated[
    list[str] | None,
    typer.Option(
        "--group-by",
        metavar="COLUMN[,COLUMN]",
        help="Also report by these columns of the case table. Their values reach the report and MLflow.",
    ),
]


def read_options(
    spacing_mm: str | None = None,
    series: str | None = None,
    structure: str | None = None,
    labels: str | None = None,
    channel: int | None = None,
) -> ReadOptions:
    return ReadOptions(
        spacing_mm=None if spacing_mm is None else parse_spacing(spacing_mm),
        series=series,
        structure=structure,
        labels=None if labels is None else parse_labels(labels),
        channel=channel,
    )
