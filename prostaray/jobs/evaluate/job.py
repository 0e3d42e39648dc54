"""Score predicted masks against references, and report."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from prostaray.data.cases import Split
from prostaray.data.options import Reading, ReadOptions
from prostaray.errors import InputError
from prostaray.evaluation.notes import notes_on
from prostaray.evaluation.report.files import FOLDER as REPORT_FILES
from prostaray.evaluation.results import write_results
from prostaray.jobs.cases import parse_columns
from prostaray.jobs.evaluate.pairs import pair_masks
from prostaray.jobs.evaluate.scoring import findings_of, score_pairs
from prostaray.jobs.loaded_model import LoadedModel, open_model
from prostaray.progress import say
from prostaray.runs.stored import SOURCES, SUMMARY, require_free
from prostaray.runs.summary import Summary, read_summary
from prostaray.storage.location import Address, Location
from prostaray.tracking import IDENTITY
from prostaray.tracking.background import tracking


def evaluate(
    predicted: Address,
    reference: Address,
    out: Address,
    *,
    split: Split | None = None,
    model: Address | LoadedModel | None = None,
    address: str | None = None,
    send_pictures: bool = False,
    group_by: str | Sequence[str] = (),
    surface_tolerance_mm: float | None = None,
    **reading: Unpack[Reading],
) -> Summary:
    """Scores a mask or a folder of masks, and writes the metrics and the report into `out`."""
    folder, masks, truth, columns = *map(Location.parse, (out, predicted, reference)), parse_columns(group_by)
    pairing = pair_masks(masks, truth, ReadOptions.of(**reading), split, columns)
    if surface_tolerance_mm is not None:
        if not 0 < surface_tolerance_mm <= 100:
            raise InputError("Give --surface-tolerance-mm a distance above 0 and up to 100 mm.")
        pairing = replace(pairing, pairs=[replace(pair, tolerance_mm=surface_tolerance_mm) for pair in pairing.pairs])
    require_free(folder, "evaluation", ("metrics.csv", "metrics.parquet", SUMMARY, "report.html", REPORT_FILES))
    if (folder / SUMMARY).exists():
        read_summary(folder)  # refuses a later format
    if model and not any(pair.has_scan for pair in pairing.pairs):
        raise InputError("--model recognises cases by their scans. Give a case table or a layout as the reference.")
    trained_on = open_model(model).trained_on if model else frozenset()

    sources = json.dumps({"predicted": str(masks), "reference": str(truth), "split": split}).encode()
    if (folder / SOURCES).exists() and (folder / SOURCES).read_bytes() != sources:
        (folder / IDENTITY).delete()  # an evaluation of other sources gets an MLflow run of its own
    (folder / SOURCES).write_bytes(sources)
    results = score_pairs(pairing.pairs, (folder / SOURCES).parent, address)
    if not (scores := [scored.score for scored in results if scored.score]):
        errors = [error for scored in results for error in scored.errors]
        raise InputError(f"No reference in {truth} can be read. The first error: {errors[0]}")
    if reused := sum(scored.reused for scored in results):
        say(f"Skipped {reused} of {len(results)} cases: they were scored before, from the same inputs.")

    findings = findings_of(pairing, results, trained_on)
    notes = notes_on(findings)
    extra = {**findings, "group_by": columns}
    summary = write_results(
        folder, scores, title=f"Evaluation: {folder.name}", headline_group="", notes=notes, extra=extra
    )
    with tracking(folder, send_pictures):
        return summary
