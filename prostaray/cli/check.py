"""`prostaray check`."""

from typing import Annotated, Any

import typer

from prostaray.cli.options import Data, reading
from prostaray.models.methods import METHODS


@reading()
def check(
    data: Data,
    method: Annotated[
        str | None,
        typer.Option(metavar="|".join(METHODS), help="Also apply what this method demands, as `train` will."),
    ] = None,
    folds: Annotated[int, typer.Option(min=2, help="How many folds `train` will be asked for.")] = 5,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Also write the cases as a table to edit.")] = None,
    **options: Any,
) -> None:
    """List every problem of a data set in one pass, and sum it up."""
    from prostaray.jobs import check as job

    found = job.check(data, method=method, folds=folds, out=out, **options)
    lines = [f"{_counted(found.cases, 'case')} of {_counted(found.subjects, 'subject')}"]
    lines[0] += ", too few to train on" * (found.subjects == 1)
    lines += [f"  {title:<17} {text}" for title, text in found.overview.items()]
    lines += [f"  {case}: the mask is {origin}" for case, origin in found.masks.items()]
    lines += [f"Warning: {warning}" for warning in found.warnings] + [f"Error: {error}" for error in found.errors]
    lines += [f"The case table is {out}."] if out else []
    print(*lines, f"{_counted(len(found.errors), 'error')}, {_counted(len(found.warnings), 'warning')}", sep="\n")
    if found.errors:
        raise typer.Exit(1)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
