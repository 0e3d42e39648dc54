"""`prostaray train`."""

from typing import Annotated, Literal

import typer

from prostaray.cli import options as reading
from prostaray.storage.location import Location

AddressOption = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster to join, instead of starting one.")
]


def train(
    method: Annotated[Literal["mr", "trus"], typer.Argument(help="MR volumes, or ultrasound slice by slice.")],
    data: Annotated[str, typer.Argument(help="A case table, or a folder in a known layout.")],
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder. The same command again goes on with it.")],
    preset: Annotated[
        Literal["tiny", "cpu", "gpu", "paper"] | None, typer.Option(help="By default gpu if there is one, else cpu.")
    ] = None,
    config: Annotated[str | None, typer.Option(metavar="FILE", help="Settings in YAML, JSON or TOML.")] = None,
    overrides: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting.")] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Fine-tune this model, or `packaged`.")
    ] = None,
    address: AddressOption = None,
    group_by: reading.GroupByOption = None,
    spacing_mm: reading.SpacingOption = None,
    series: reading.SeriesOption = None,
    structure: reading.StructureOption = None,
    labels: reading.LabelsOption = None,
    channel: reading.ChannelOption = None,
) -> None:
    """Train five cross-validated models, segment every case with a model that never saw it, and report."""
    from prostaray.jobs.train.job import Request, train_run

    options = reading.read_options(spacing_mm, series, structure, labels, channel)
    train_run(
        Request(
            method, data, Location.parse(out), options, preset, config, overrides or (), source, address, group_by or ()
        )
    )
