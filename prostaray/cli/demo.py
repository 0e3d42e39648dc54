"""`prostaray demo`."""

from typing import Annotated

import typer

from prostaray.cli.options import Cluster, print_summary
from prostaray.distributed import require_ray
from prostaray.storage.location import Location


def demo(
    out: Annotated[
        str, typer.Option(metavar="FOLDER", help="Gets the phantoms and a run of each method.")
    ] = "runs/demo",
    address: Cluster = None,
) -> None:
    """Train both methods on generated phantoms, and write their reports."""
    require_ray()
    from prostaray.jobs import demo as job

    for folder, summary in job.demo(Location.parse(out), address):
        print_summary(summary, folder)
