"""`prostaray train`."""

from typing import Annotated, Any

import typer

from prostaray.cli.options import Cluster, Data, GroupBy, Tolerance, print_summary, reading
from prostaray.distributed import require_ray
from prostaray.models.methods import METHODS
from prostaray.models.settings import Preset
from prostaray.storage.location import Location


@reading()
def train(
    method: Annotated[str, typer.Argument(metavar="|".join(METHODS), help="MR volumes, or ultrasound slice by slice.")],
    data: Data,
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder. The same command again goes on with it.")],
    preset: Annotated[Preset | None, typer.Option(help="By default gpu if there is one, else cpu.")] = None,
    config: Annotated[str | None, typer.Option(metavar="FILE", help="Settings in YAML, JSON or TOML.")] = None,
    overrides: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting.")] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Fine-tune this model, or `packaged`.")
    ] = None,
    address: Cluster = None,
    group_by: GroupBy = None,
    surface_tolerance_mm: Tolerance = None,
    **options: Any,
) -> None:
    """Train five cross-validated models, segment every case with a model that never saw it, and report."""
    require_ray()
    from prostaray.jobs.train import job

    options |= {"preset": preset, "config": config, "set": overrides or (), "from_": source, "address": address}
    options |= {"group_by": group_by or (), "surface_tolerance_mm": surface_tolerance_mm}
    print_summary(job.train(method, data, out, **options), Location.parse(out))
