"""`prostaray tune`."""

from typing import Annotated, Literal

import typer

from prostaray.cli.options import Cluster, print_summary
from prostaray.distributed import require_ray
from prostaray.storage.location import Location


def tune(
    run: Annotated[str, typer.Argument(help="A finished run.")],
    objective: Annotated[
        Literal["hd", "hd_tail", "dsc"] | None,
        typer.Option(help="Mean Hausdorff distance, its 95th percentile across images, or mean DSC."),
    ] = None,
    trials: Annotated[int | None, typer.Option(help="How many settings to try.")] = None,
    confidence: Annotated[float | None, typer.Option(help="How sure a gain must be. 0 takes the best trial.")] = None,
    data: Annotated[str | None, typer.Option(help="The run's data, if they have moved.")] = None,
    address: Cluster = None,
) -> None:
    """Search the thresholds (ultrasound) or the adaptation (MR) again, and update the run's model, masks and report."""
    require_ray()
    from prostaray.jobs.train import job

    summary = job.tune(run, objective=objective, trials=trials, confidence=confidence, data=data, address=address)
    print_summary(summary, Location.parse(run))
