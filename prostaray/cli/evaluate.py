"""`prostaray evaluate`: score predicted masks against references."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from prostaray.cli.options import (
    ChannelOption,
    GroupByOption,
    LabelsOption,
    SeriesOption,
    SpacingOption,
    StructureOption,
    read_options,
)
from prostaray.data.cases import Split
from prostaray.errors import InputError
from prostaray.storage.location import Location

if TYPE_CHECKING:
    from prostaray.jobs.evaluate.pairs import Pairing
    from prostaray.jobs.evaluate.scoring import Scored

OWN_FILES = ("metrics.csv", "metrics.parquet", "summary.json", "report.html")
KEPT = ".scores"
SOURCES = f"{KEPT}/sources"
NOTES = {
    "trained_on": "The model was trained on these cases, so their scores say nothing of its accuracy",
    "reference_by_model": "The reference is prostaray's own unreviewed output, so the score says nothing of accuracy",
    "identical": "The prediction is the same as the reference, voxel for voxel",
    "other_structure": "The prediction's structure has another name than the reference's",
    "without_prediction": "No prediction, scored as a miss",
    "without_reference": "No reference, not scored",
    "unreadable_reference": "The reference cannot be read, so the means lack these cases",
    "with_errors": "A file cannot be read or is on another grid",
}


def evaluate(
    predicted: Annotated[str, typer.Argument(help="A mask, or a folder of masks named after their cases.")],
    reference: Annotated[str, typer.Argument(help="A mask, a folder of masks, a case table or a known layout.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the metrics and the report.")],
    split: Annotated[Split | None, typer.Option(help="Score only the table's cases in this split.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="RUN_OR_FILE_OR_URI", help="Warn of cases that this model was trained on.")
    ] = None,
    address: Annotated[str | None, typer.Option(help="Spread the cases over this Ray cluster.")] = None,
    send_pictures: Annotated[
        bool, typer.Option("--send-pictures", help="Send the report, which shows patients, to an MLflow server too.")
    ] = False,
    group_by: GroupByOption = None,
    spacing_mm: SpacingOption = None,
    series: SeriesOption = None,
    structure: StructureOption = None,
    labels: LabelsOption = None,
    channel: ChannelOption = None,
) -> None:
    """Score predicted masks against references."""
    # These take seconds to import, which --help need not wait for.
    from prostaray.jobs.cases import parse_columns
    from prostaray.jobs.evaluate.pairs import listed, pair_masks
    from prostaray.jobs.evaluate.scoring import score_pairs

    folder, masks, truth = Location.parse(out), Location.parse(predicted), Location.parse(reference)
    columns = parse_columns(group_by or ())
    pairing = pair_masks(masks, truth, read_options(spacing_mm, series, structure, labels, channel), split, columns)
    _require_free(folder)
    trained_on = _trained_on(model, pairing)
    sources = {"predicted": str(masks), "reference": str(truth), "split": split}
    _claim(folder, sources)
    results = score_pairs(pairing.pairs, folder / KEPT, address)
    scores = [scored.score for scored in results if scored.score]
    if not scores:
        raise InputError(f"No reference in {truth} can be read. Cure the errors above, then run the command again.")

    from prostaray.evaluation.results import headline_lines, write_results
    from prostaray.tracking.tracker import Tracker

    findings = _findings(pairing, results, trained_on)
    notes = [f"{NOTES[kind]} ({len(cases)}): {listed(cases)}." for kind, cases in findings.items() if cases]
    with Tracker(folder, f"evaluate {folder.name}", sources, send_pictures=send_pictures) as tracker:
        title = f"Evaluation: {folder.name}"
        summary = write_results(
            folder, scores, title=title, headline_group="", notes=notes, extra=findings | {"group_by": list(columns)}
        )
        tracker.log_results()
    for note in notes:
        print(f"Warning: {note}", file=sys.stderr)
    if reused := sum(scored.reused for scored in results):
        print(f"Skipped {reused} of {len(results)} cases: they were scored before, from the same inputs.")
    print(*headline_lines(summary), f"Report: {folder / 'report.html'}", sep="\n")
    if findings["with_errors"]:
        raise typer.Exit(1)


def _require_free(folder: Location) -> None:
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    if (folder / "config.json").exists():
        raise InputError(f"{folder} is a training run, whose results stay as they are. Choose another --out.")
    if not (folder / SOURCES).exists() and (taken := [name for name in OWN_FILES if (folder / name).exists()]):
        raise InputError(
            f"{folder / taken[0]} was not written by `evaluate`, and stays as it is. Choose another --out."
        )
    if (folder / "summary.json").exists():
        from prostaray.evaluation.results import read_summary

        read_summary(folder)  # refuses a later format


def _claim(folder: Location, sources: dict[str, str | None]) -> None:
    """Marks the folder as an evaluation. One of other sources gets an MLflow run of its own."""
    from prostaray.tracking.record import RECORD

    content = json.dumps(sources).encode()
    if (folder / SOURCES).exists() and (folder / SOURCES).read_bytes() != content:
        (folder / RECORD).delete()
    (folder / SOURCES).write_bytes(content)


def _trained_on(model: str | None, pairing: "Pairing") -> frozenset[str]:
    if model is None:
        return frozenset()
    if not any(pair.has_scan for pair in pairing.pairs):
        raise InputError("--model recognises cases by their scans. Give a case table or a layout as the reference.")
    from prostaray.jobs.loaded_model import open_model

    return open_model(model).trained_on


def _findings(pairing: "Pairing", results: Sequence["Scored"], trained_on: frozenset[str]) -> dict[str, list[str]]:
    both = list(zip(pairing.pairs, results, strict=True))
    return {
        "trained_on": [scored.case for pair, scored in both if pair.trained_on or scored.scan_digest in trained_on],
        "reference_by_model": [scored.case for scored in results if scored.reference_by_model],
        "identical": [scored.case for scored in results if scored.identical],
        "other_structure": [scored.case for scored in results if scored.other_structure],
        "without_prediction": [scored.case for pair, scored in both if scored.score and not pair.predicted],
        "without_reference": pairing.without_reference,
        "unreadable_reference": [scored.case for scored in results if not scored.score],
        "with_errors": [scored.case for scored in results if scored.errors],
    }
