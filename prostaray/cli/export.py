"""`prostaray export`."""

from functools import partial
from typing import Annotated, Any

import typer

from prostaray.cli.options import AsJson, reading
from prostaray.data.structures import KINDS
from prostaray.jobs.export import job
from prostaray.jobs.selection import FORMATS
from prostaray.progress import say


def _option(panel: str | None, metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=panel)


_structure, _other_scan = partial(_option, "Structures"), partial(_option, "Another scan")


@reading("spacing_mm", "series", "structure", "labels", "learn")
def export(
    mask: Annotated[
        str, typer.Argument(help="A mask in any format, a folder of them, or an output folder of `segment`.")
    ],
    out: Annotated[str, _option(None, "FILE_OR_DIR", "A file, such as target.rtstruct.dcm, or a folder.")],
    scan: Annotated[
        str | None, _option(None, "SCAN", "The scan that it was drawn on, or the folder of the scans.")
    ] = None,
    formats: Annotated[list[str] | None, _option(None, "NAME[,NAME]", f"{', '.join(FORMATS)}.", "--format")] = None,
    add_to: Annotated[
        str | None, _option(None, "RTSTRUCT", "Write a copy of this file, with the structures added.")
    ] = None,
    write: Annotated[list[str] | None, _structure("NAME[,NAME]|all", "The structures to write.")] = None,
    name: Annotated[str | None, _structure("NAME", "The structure's name, such as PTV.")] = None,
    colour: Annotated[str | None, _structure("R,G,B", "Its colour, each from 0 to 255.")] = None,
    kind: Annotated[
        str | None, _structure("|".join(KINDS).lower(), "Its type. By default, by its name.", "--type")
    ] = None,
    margin_mm: Annotated[str | None, _structure("MM[,posterior=MM,...]", "A margin in patient directions.")] = None,
    template: Annotated[str | None, _structure("FILE", "These four for several structures, in YAML or JSON.")] = None,
    onto: Annotated[
        str | None, _other_scan("SCAN", "Write the contours on this scan, such as the planning CT.")
    ] = None,
    onto_series: Annotated[str | None, _other_scan("PATTERN", "Its series, if its folder holds several.")] = None,
    transform: Annotated[
        str | None, _other_scan("FILE", "A DICOM registration or ITK transform between the two.")
    ] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Write any mask in any format, with a clinic's names, margins, and on another scan."""
    options |= {"scan": scan, "format": formats or (), "add_to": add_to, "write": write or (), "name": name}
    options |= {"colour": colour, "type": kind, "margin_mm": margin_mm, "template": template}
    options |= {"onto": onto, "onto_series": onto_series, "transform": transform}
    if any(result.error for result in job.export(mask, out, on_result=partial(_print, as_json=as_json), **options)):
        raise typer.Exit(1)


def _print(result: job.Exported, as_json: bool) -> None:
    if as_json:
        print(result.model_dump_json(), flush=True)
    elif result.outputs:
        volumes = (f"{name} {ml:.1f} ml" for name, ml in result.volumes_ml.items() if ml is not None)
        print(result.outputs[0], *volumes, sep="  ", flush=True)
    for warning in result.warnings:
        say(f"Warning: {result.case}: {warning}")
    if result.error:
        say(f"Error: {result.error}")
