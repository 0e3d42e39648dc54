"""`prostaray segment`."""

import os
from collections import Counter
from functools import partial
from typing import Annotated, Any

import typer

from prostaray.cli.options import AsJson, Cluster, reading
from prostaray.jobs.segment import job
from prostaray.jobs.segment.targets import names_a_file
from prostaray.jobs.selection import FORMATS
from prostaray.progress import say
from prostaray.runs.results.records import Result
from prostaray.runs.results.table import RESULTS
from prostaray.storage.location import Location


@reading("spacing_mm", "series", "channel")
def segment(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT", help="Image files, folders of them or of DICOM, or case tables.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE_OR_DIR", help="A file, such as mask.nii.gz, or a folder.")],
    model: Annotated[
        str | None,
        typer.Option(metavar="RUN_OR_FILE_OR_URI", help="Your own model. Without it, the packaged MR model."),
    ] = None,
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", metavar="NAME[,NAME]", help=f"{', '.join(FORMATS)}. Without it, the input's own."),
    ] = None,
    write: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[,NAME]|all", help="The structures to write, such as pz,tz. Without it, the gland."),
    ] = None,
    maps: Annotated[bool, typer.Option("--maps", help="Also write the probability and certainty maps.")] = False,
    identifiers: Annotated[
        bool,
        typer.Option(
            "--identifiers", help="Add the Patient ID, accession number, study date and series UID to results.csv."
        ),
    ] = False,
    device: Annotated[
        str | None, typer.Option(metavar="auto|cpu|cuda[:N]", help="By default a GPU if torch can use it.")
    ] = None,
    as_json: AsJson = False,
    address: Cluster = None,
    **options: Any,
) -> None:
    """Contour new scans with the packaged model or your own."""
    os.environ.setdefault(
        "OMP_WAIT_POLICY", "PASSIVE"
    )  # before torch is loaded: on a busy machine, spinning is ruinous
    options |= {"model": model, "format": formats or (), "write": write or (), "maps": maps, "address": address}
    options |= {"identifiers": identifiers, "device": device}
    results = job.segment(inputs, out, on_result=partial(_print, as_json=as_json), **options)
    if not names_a_file(out) and (table := Location.parse(out) / RESULTS).exists():
        counts = Counter(result.status for result in results)
        flagged = sum(result.needs_review for result in results if not result.error)
        kept = f"{counts['skipped']} skipped" + f", {counts['corrected']} corrected" * bool(counts["corrected"])
        say(f"{counts['done']} done, {kept}, {counts['failed']} failed; {flagged} to review. See {table}")
    if any(result.error for result in results):
        raise typer.Exit(1)


def _print(result: Result, as_json: bool) -> None:
    if as_json or result.output:
        print(result.model_dump_json() if as_json else _line(result), flush=True)
    for note in [*([f"Error: {result.error}"] if result.error else []), *result.notes]:
        say(note)
    if result.trained_on:
        say(f"Warning: the model was trained on {result.input}, so this mask says nothing of its accuracy.")


def _line(result: Result) -> str:
    volumes = result.model_extra or {}
    parts = [
        result.output,
        result.volume_ml is not None and f"{result.volume_ml:.1f} ml",
        *(f"{name.removesuffix('_volume_ml')} {ml:.1f} ml" for name, ml in volumes.items() if ml is not None),
        result.expected_dsc is not None and f"expected DSC {result.expected_dsc:.2f}",
        result.agreement is not None and f"agreement {result.agreement:.2f}",
        result.shape_model_used and "shape model used",
        result.series and f"from {result.series}",
        {"skipped": "done before", "corrected": "corrected by you, and kept"}.get(result.status),
        result.needs_review and f"NEEDS REVIEW: {'; '.join(result.review_reasons)}",
    ]
    return "  ".join(part for part in parts if isinstance(part, str))
