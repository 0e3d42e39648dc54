"""`prostaray segment`: contour new scans."""

import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from datetime import timedelta
from typing import Annotated

import typer

from prostaray.cli.options import ChannelOption, SeriesOption, SpacingOption, read_options
from prostaray.data.cases import sweeps
from prostaray.data.cohorts.inputs import find_scans
from prostaray.distributed.mapping import map_items
from prostaray.errors import InputError
from prostaray.jobs.segment import targets as segment_targets
from prostaray.jobs.segment.scans import SegmentScans
from prostaray.jobs.segment.targets import FORMATS, Target
from prostaray.runs.results.records import Result, record_of
from prostaray.runs.results.table import RESULTS, has_table, prepare_folder, read_table, rebuild_table
from prostaray.storage.location import Location

MOST_FILES_LISTED = 3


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
    maps: Annotated[bool, typer.Option("--maps", help="Also write the probability and certainty maps.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line, and nothing else.")] = False,
    address: Annotated[str | None, typer.Option(help="Spread the scans over this Ray cluster.")] = None,
    spacing_mm: SpacingOption = None,
    series: SeriesOption = None,
    channel: ChannelOption = None,
) -> None:
    """Contour new scans with the packaged model or your own."""
    options = read_options(spacing_mm, series, channel=channel)
    kinds = segment_targets.parse_formats(formats or [])
    to_file, destination = segment_targets.names_a_file(out), Location.parse(out)
    sources = [Location.parse(source) for source in inputs]
    stdout = sys.stdout
    with redirect_stdout(sys.stderr):
        # This brings in torch, which --help and a mistyped option need not wait for.
        from prostaray.jobs.loaded_model import open_model

        loaded = open_model(model)
        if maps and loaded.method != "trus":
            raise InputError("Only ultrasound models give probability and certainty maps. Leave out --maps.")
        cases, passed_over = find_scans(sources, options, loaded.method, record_of)
        if passed_over:
            listed = ", ".join(map(str, passed_over[:MOST_FILES_LISTED])) + ", ..." * (
                len(passed_over) > MOST_FILES_LISTED
            )
            print(f"Passed over as masks, previews or no images ({len(passed_over)}): {listed}")
        if to_file:
            targets = [segment_targets.file_target(cases, destination, kinds, maps)]
        else:
            targets = segment_targets.folder_targets(cases, destination, kinds, maps)
        segment_targets.require_safe(targets)
        folder = destination.parent if to_file else destination
        if not to_file:
            read_table(folder)
        prepare_folder(folder, (target.folder for target in targets))
        local_files = destination.is_local or any(case.image.is_local for case in cases)
        results: list[Result] = []
        started = time.monotonic()
        try:
            for batch in map_items(SegmentScans(loaded), _by_sweep(targets), address, local_files):
                for result in batch:
                    results.append(result)
                    if as_json or result.output:
                        print(result.model_dump_json() if as_json else _line(result), file=stdout, flush=True)
                    _report(result, len(results), len(targets), time.monotonic() - started)
        finally:
            if keeps_table := has_table(folder) or not (
                to_file or (len(targets) == 1 and results and not results[0].output)
            ):
                rebuild_table(folder)
        if keeps_table:
            counts = Counter(result.status for result in results)
            flagged = sum(result.needs_review for result in results if not result.error)
            corrected = f"{counts['corrected']} corrected, " if counts["corrected"] else ""
            print(
                f"{counts['done']} done, {counts['skipped']} skipped, {corrected}{counts['failed']} failed; "
                f"{flagged} to review. See {folder / RESULTS}"
            )
    if any(result.error for result in results):
        raise typer.Exit(1)


def _by_sweep(targets: list[Target]) -> list[list[Target]]:
    """Loose files in different folders may share a name, so only positioned slices are grouped."""
    positioned = {id(target.case): target for target in targets if target.case.position_mm is not None}
    grouped = [[positioned[id(case)] for case in sweep] for sweep in sweeps(one.case for one in positioned.values())]
    return grouped + [[target] for target in targets if target.case.position_mm is None]


def _line(result: Result) -> str:
    parts = [str(result.output)]
    if result.volume_ml is not None:
        parts.append(f"{result.volume_ml:.1f} ml")
    if result.agreement is not None:
        parts.append(f"agreement {result.agreement:.2f}")
    if result.shape_model_used:
        parts.append("shape model used")
    if result.series:
        parts.append(f"from {result.series}")
    if result.status in ("skipped", "corrected"):
        parts.append("done before" if result.status == "skipped" else "corrected by you, and kept")
    if result.needs_review:
        parts.append(f"NEEDS REVIEW: {'; '.join(result.review_reasons)}")
    return "  ".join(parts)


def _report(result: Result, count: int, total: int, elapsed_s: float) -> None:
    if result.error:
        print(f"Error: {result.error}")
    for note in result.notes:
        print(note)
    if result.trained_on:
        print(f"Warning: the model was trained on {result.input}, so this mask says nothing of its accuracy.")
    if count < total and count % max(10, total // 100) == 0:
        print(f"{count} of {total}, {timedelta(seconds=round(elapsed_s / count * (total - count)))} left")
