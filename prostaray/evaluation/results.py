"""The files that a training run and an evaluation both end in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from prostaray import __version__
from prostaray.data.formats.tables import write_csv
from prostaray.data.structures import MAIN
from prostaray.errors import InputError
from prostaray.evaluation.detection import Detection
from prostaray.evaluation.fine_tuning import verdict_in_words
from prostaray.evaluation.report.files import write_report_files
from prostaray.evaluation.report.html import render
from prostaray.evaluation.report.methods import methods_text
from prostaray.evaluation.report.page import Curves, report_view
from prostaray.evaluation.scoring import METRICS, OWN_MASKS, CaseScore
from prostaray.evaluation.slices.scoring import FULL, UltrasoundResults
from prostaray.evaluation.slices.summary import ALL, summarise_slices
from prostaray.evaluation.summary import summarise_group
from prostaray.runs.stored import SUMMARY, write_stored
from prostaray.runs.summary import Group, Summary, read_summary
from prostaray.storage.location import Location

if TYPE_CHECKING:
    from prostaray.runs.run_folder import RunRecord

UNGROUPED = "all"
NONE: Mapping[Any, Any] = MappingProxyType({})
METRICS_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("case", "region")]
    + [(name, pa.float64()) for name in METRICS]
    + [(name, pa.string()) for name in ("subject", "group", "outcome")]
    + [("reference_ml", pa.float64()), ("predicted_ml", pa.float64())]
    + [("needs_review", pa.bool_()), ("review_reasons", pa.string()), ("structure", pa.string())]
    + [(f"parts_{name}", pa.int64()) for name in asdict(Detection())]
    + [("reference_by", pa.string())]
)


def write_results(
    folder: Location,
    scores: Sequence[CaseScore],
    *,
    title: str,
    headline_group: str,
    notes: Sequence[str] = (),
    curves: Curves = NONE,
    extra: Mapping[str, Any] = NONE,
    ultrasound: UltrasoundResults | None = None,
    record: "RunRecord | None" = None,
) -> Summary:
    """Writes the tables, the report and the summary. That is written last, so where it exists the other files do."""
    scores = sorted(scores, key=lambda score: score.case)
    headline_group = headline_group or UNGROUPED
    groups: dict[str, list[CaseScore]] = {headline_group: []}
    for score in scores:
        groups.setdefault(score.group or UNGROUPED, []).append(score)
    if not (groups[headline_group] or OWN_MASKS in groups):
        raise ValueError(f"expected cases in the group {headline_group!r}, got them only in {list(groups)[1:]}")

    own = {score.case for score in groups.get(OWN_MASKS, ())}
    others = [row for row in ultrasound.slices if row.case not in own] if ultrasound else []
    counted = replace(ultrasound, slices=others) if ultrasound and others else None
    figures = {name: summarise_group(members) for name, members in groups.items()}
    summary = {
        "format_version": 1,
        "prostaray_version": __version__,
        "title": title,
        "headline_group": headline_group,
        "headline": {name: each["mean"] for name, each in figures[headline_group]["regions"]["whole"].items()},
        "notes": list(notes),
        "groups": figures,
        **({"ultrasound": summarise_slices(counted)} if counted else {}),
        **extra,
    }
    stored = Summary.model_validate(summary := _as_json(summary))

    rows = metrics_rows(scores)
    write_csv(rows, folder / "metrics.csv")
    with (folder / "metrics.parquet").writing() as path:
        further = [(name, pa.float64()) for name in scores[0].whole if name not in METRICS]
        parquet.write_table(pa.Table.from_pylist(rows, pa.schema([*METRICS_SCHEMA, *further])), path)
    if ultrasound:
        slices = sorted(ultrasound.slices, key=lambda row: (row.case, row.slice))
        write_csv(_as_json([asdict(row) for row in slices]), folder / "slices.csv")
    view = report_view(summary, groups, curves, counted, stored.fine_tuning)
    (folder / "report.html").write_text(render("report.html", **view))
    write_report_files(folder, summary, view, methods_text(stored, record))
    write_stored(stored, folder / SUMMARY, exclude_unset=True)
    return stored


def metrics_rows(scores: Sequence[CaseScore]) -> list[dict[str, Any]]:
    """The rows of metrics.csv: one for each case, structure and region."""
    every = [(name, own) for score in scores for name, own in {MAIN: score, **score.structures}.items()]
    return _as_json([_metrics_row(score, name, region) for name, score in every for region in score.regions])


def read_metrics(folder: Location) -> list[dict[str, Any]]:
    """Reads the rows of a finished run's or evaluation's metrics."""
    read_summary(folder)  # refuses a later format
    file = folder / "metrics.parquet"
    try:
        rows = parquet.read_table(pa.BufferReader(file.read_bytes())).to_pylist()
        return [{"structure": MAIN} | row for row in rows]  # format 1 scored the gland alone
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {file}: {error}. Run the command that made it again.") from error


def headline_lines(summary: Summary) -> list[str]:
    """A line of the main figures for each group."""
    lines = []
    for name, group in summary.groups.items():
        lines.append(_line("" if name == UNGROUPED else f"{name.capitalize()}, ", group, "a gland"))
        lines += [_line(f"  {structure}, ", own, "it") for structure, own in group.structures.items()]
    if full := summary.ultrasound.get("methods", {}).get(FULL, {}).get(ALL):
        lines.append(
            f"By image, {full['n']} with a gland: DSC {full['dsc']:.3f}, HD {full['hd_mm']:.2f} mm, "
            f"95th percentile of HD across images {full['hd_p95_across_images_mm']:.2f} mm"
        )
    return lines + ([verdict_in_words(summary.fine_tuning)] if summary.fine_tuning else [])


def _line(title: str, group: Group, what: str) -> str:
    dsc, abd, hd95 = (group.regions["whole"][metric] for metric in ("dsc", "abd_mm", "hd95_mm"))
    line = f"{title}{group.cases} case{'s' * (group.cases != 1)}"
    if dsc.n:
        line += f": DSC {dsc.mean:.3f} (lowest {dsc.min:.3f}), ABD {abd.mean:.2f} mm, HD95 {hd95.mean:.2f} mm"
    counts = {"missed": group.missed, f"contoured without {what}": group.false_contours}
    counts |= {"rightly empty": group.rightly_empty, "to review": group.needs_review}
    parts = "parts: {found} found, {missed} missed, {false_per_case:.2f} false a case"
    found = [parts.format(**group.detection)] if group.detection else []
    return "; ".join([line, *(f"{count} {name}" for name, count in counts.items() if count), *found])


def _metrics_row(score: CaseScore, structure: str, region: str) -> dict[str, Any]:
    whole = region == "whole"
    return {
        "case": score.case,
        "region": region,
        **score.regions[region],
        "subject": score.subject,
        "group": score.group or UNGROUPED,
        "outcome": score.outcome,
        "reference_ml": score.reference_ml if whole else None,
        "predicted_ml": score.predicted_ml if whole else None,
        "needs_review": bool(score.review_reasons),
        "review_reasons": "; ".join(score.review_reasons),
        "structure": structure,
        **{
            f"parts_{name}": count if score.detection else None
            for name, count in asdict(score.detection or Detection()).items()
        },
        "reference_by": score.reference_by,
    }


def _as_json(value: Any) -> Any:
    """Plain Python values, with None for NaN, which JSON does not have."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
