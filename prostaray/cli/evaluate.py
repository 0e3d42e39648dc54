"""`prostaray evaluate`."""

from typing import Annotated, Any

import typer

from prostaray.cli.options import Cluster, GroupBy, Tolerance, print_summary, reading
from prostaray.data.cases import Split
from prostaray.progress import say
from prostaray.storage.location import Location


@reading()
def evaluate(
    predicted: Annotated[str, typer.Argument(help="A mask, or a folder of masks named after their cases.")],
    reference: Annotated[str, typer.Argument(help="A mask, a folder of masks, a case table or a known layout.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the metrics and the report.")],
    split: Annotated[Split | None, typer.Option(help="Score only the table's cases in this split.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="RUN_OR_FILE_OR_URI", help="Warn of cases that this model was trained on.")
    ] = None,
    address: Cluster = None,
    send_pictures: Annotated[
        bool, typer.Option("--send-pictures", help="Send the report, which shows patients, to an MLflow server too.")
    ] = False,
    group_by: GroupBy = None,
    surface_tolerance_mm: Tolerance = None,
    **options: Any,
) -> None:
    """Score predicted masks against references."""
    from prostaray.jobs.evaluate import job

    options |= {"split": split, "model": model, "address": address, "send_pictures": send_pictures}
    summary = job.evaluate(
        predicted, reference, out, group_by=group_by or (), surface_tolerance_mm=surface_tolerance_mm, **options
    )
    for note in summary.notes:
        say(f"Warning: {note}")
    print_summary(summary, Location.parse(out))
    if summary.with_errors:
        raise typer.Exit(1)
