"""Paired differences between each of several results and the first."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from prostaray.data.structures import MAIN
from prostaray.errors import InputError
from prostaray.evaluation import statistics
from prostaray.evaluation.results import UNGROUPED
from prostaray.evaluation.scoring import SURFACE_DICE

Row = Mapping[str, Any]  # of metrics.csv
# A rightly empty case has no figures, but beside a false contour it has to count, and as flawless.
FLAWLESS = {"dsc": 1.0, "abd_mm": 0.0, "hd95_mm": 0.0, "hd_mm": 0.0, "abs_rvd": None, "surface_dice_2mm": 1.0}
MOST_CHANGED = 10
SAME_VOLUME_RTOL = 0.005


class Difference(BaseModel):
    """One metric's means and their difference, with its interval and tests by subject."""

    n: int
    baseline: float
    run: float
    difference: float
    ci95: list[float] | None
    p_t: float | None
    p_wilcoxon: float | None
    p_t_holm: float | None
    p_wilcoxon_holm: float | None


class RunComparison(BaseModel):
    """One structure in one group of a run's cases, against the baseline's."""

    run: str
    group: str
    structure: str = MAIN
    cases: int
    subjects: int
    metrics: dict[str, Difference]
    most_changed: list[dict[str, Any]]


class Comparison(BaseModel):
    """The content of comparison.json. The mappings give cases by run."""

    format_version: int = 1
    baseline: str
    region: str
    comparisons: list[RunComparison]
    unpaired: dict[str, list[str]]
    other_references: dict[str, list[str]]
    missed: dict[str, list[str]]
    notes: list[str] = []
    with_errors: list[str] = []


def compare_results(results: Mapping[str, Sequence[Row]], region: str = "whole") -> Comparison:
    """Compares each result's rows with the first's. Groups, such as cross-validation and test, are compared apart."""
    (baseline, baseline_rows), *others = results.items()
    comparisons: list[dict[str, Any]] = []
    unpaired, other_references = {}, {}
    for name, rows in others:
        own = [
            {"run": name, "group": group, "structure": structure} | _compare(pairs)
            for structure in dict.fromkeys(row["structure"] for row in rows)
            for group, pairs in _pairs(*(_by_case(side, region, structure) for side in (baseline_rows, rows))).items()
        ]
        if not own:
            raise InputError(
                f"{baseline} and {name} share no case that is scored in the region `{region}`. "
                "Compare results on the same cases, under the same names."
            )
        comparisons += own
        unpaired[name] = sorted(_by_case(baseline_rows, region).keys() ^ _by_case(rows, region).keys())
        other_references[name] = _other_references(baseline_rows, rows)
    tests = [test for comparison in comparisons for test in comparison["metrics"].values()]
    for kind in ("t", "wilcoxon"):
        for test, corrected in zip(tests, statistics.holm([test[f"p_{kind}"] for test in tests]), strict=True):
            test[f"p_{kind}_holm"] = corrected
    missed = {
        name: [case for case, row in _by_case(rows, "whole").items() if row["outcome"] == "missed"]
        for name, rows in results.items()
    }
    compared = list(map(RunComparison.model_validate, comparisons))
    return Comparison(
        baseline=baseline,
        region=region,
        comparisons=compared,
        unpaired=unpaired,
        other_references=other_references,
        missed=missed,
    )


def _by_case(rows: Sequence[Row], region: str, structure: str = MAIN) -> dict[str, Row]:
    return {row["case"]: row for row in rows if (row["region"], row["structure"]) == (region, structure)}


def _pairs(before: Mapping[str, Row], after: Mapping[str, Row]) -> dict[str, list[tuple[Row, Row]]]:
    """By group."""
    groups: dict[str, list[tuple[Row, Row]]] = {}
    for case in sorted(before.keys() & after.keys()):
        if before[case]["dsc"] is not None or after[case]["dsc"] is not None:
            named = dict.fromkeys(row["group"] for row in (before[case], after[case]) if row["group"] != UNGROUPED)
            groups.setdefault(" / ".join(named) or UNGROUPED, []).append((before[case], after[case]))
    return groups


def _value(row: Row, metric: str) -> float | None:
    if row["dsc"] is None:
        return FLAWLESS.get(metric, 1.0)
    return row["rvd"] and abs(row["rvd"]) if metric == "abs_rvd" else row[metric]


def _compare(pairs: Sequence[tuple[Row, Row]]) -> dict[str, Any]:
    subjects = _subjects(pairs)
    metrics = {}
    changes: list[dict[str, Any]] = [{"case": first["case"]} for first, _ in pairs]
    for metric in dict.fromkeys(
        [*FLAWLESS, *(own for own in pairs[0][0] if own.startswith(SURFACE_DICE) and own in pairs[0][1])]
    ):
        values = np.array([[_value(row, metric) for row in pair] for pair in pairs], dtype=float)
        known = ~np.isnan(values).any(axis=1)
        if known.any():
            metrics[metric] = _difference(values[known], np.array(subjects)[known].tolist())
        if metric in ("dsc", "hd95_mm"):
            for change, (baseline, run) in zip(changes, values.tolist(), strict=True):
                change[metric] = {"baseline": baseline, "run": run, "difference": run - baseline}
    changed = [change for change in changes if change["dsc"]["difference"] or change["hd95_mm"]["difference"]]
    changed.sort(key=lambda change: -abs(change["dsc"]["difference"]))
    return {
        "cases": len(pairs),
        "subjects": len(set(subjects)),
        "metrics": metrics,
        "most_changed": changed[:MOST_CHANGED],
    }


def _subjects(pairs: Sequence[tuple[Row, Row]]) -> list[str]:
    """An evaluation against loose masks takes every case for a subject, so the side with fewer knows better."""
    return min(([row["subject"] for row in side] for side in zip(*pairs, strict=True)), key=lambda ids: len(set(ids)))


def _difference(values: np.ndarray, subjects: Sequence[str]) -> dict[str, Any]:
    baseline, run = values.T
    by_subject = statistics.subject_means(run - baseline, subjects)
    return {
        "n": len(values),
        "baseline": float(baseline.mean()),
        "run": float(run.mean()),
        "difference": float((run - baseline).mean()),
        "ci95": statistics.bootstrap_interval(run - baseline, subjects),
        "p_t": statistics.paired_t_p(by_subject),
        "p_wilcoxon": statistics.wilcoxon_p(by_subject),
    }


def _other_references(*sides: Sequence[Row]) -> list[str]:
    before, after = (
        {(row["case"], row["structure"]): row["reference_ml"] for row in rows if row["reference_ml"] is not None}
        for rows in sides
    )
    differing = (key[0] for key in before if key in after and not np.isclose(before[key], after[key], SAME_VOLUME_RTOL))
    return list(dict.fromkeys(differing))
