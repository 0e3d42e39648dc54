"""The figures of summary.json for one group of cases."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from prostaray.evaluation.detection import summarise_detection
from prostaray.evaluation.scoring import METRICS, REGIONS, CaseScore, by_structure
from prostaray.evaluation.statistics import describe, standard_deviation

MOST_LEVELS = 12


def summarise_group(scores: Sequence[CaseScore]) -> dict[str, Any]:
    """Counts the outcomes, and describes each region's metrics, the volumes and each further structure."""
    outcomes = Counter(score.outcome for score in scores)
    return {
        "cases": len(scores),
        "subjects": len({score.subject for score in scores}),
        "missed": outcomes["missed"],
        "false_contours": outcomes["false contour"],
        "rightly_empty": outcomes["rightly empty"],
        "needs_review": sum(bool(score.review_reasons) for score in scores),
        "regions": {
            region: summarise_region(members, region)
            for region in REGIONS
            if (members := [score for score in scores if region in score.regions]) or region == "whole"
        },
        "volume_agreement": _volume_agreement(scores),
        "columns": {
            column: {level: summarise_region(members) for level, members in levels.items()}
            for column, levels in levels_by_column(scores).items()
        },
        "structures": {name: summarise_group(members) for name, members in by_structure(scores).items()},
        "detection": summarise_detection(counts)
        if (counts := [one.detection for one in scores if one.detection])
        else None,
    }


def summarise_region(scores: Sequence[CaseScore], region: str = "whole") -> dict[str, Any]:
    """Describes each metric of one region."""
    names = scores[0].regions[region] if scores else METRICS
    values = {metric: np.array([score.regions[region][metric] for score in scores]) for metric in names}
    values["abs_rvd"] = np.abs(values["rvd"])
    subjects = [score.subject for score in scores]
    return {metric: describe(numbers, subjects) for metric, numbers in values.items()}


def levels_by_column(scores: Sequence[CaseScore]) -> dict[str, dict[str, list[CaseScore]]]:
    """The cases under each value of each table column that divides them."""
    columns = dict.fromkeys(column for score in scores for column in score.columns)
    grouped = {}
    for column in columns:
        labels, order = _labels([score.columns.get(column, "") for score in scores])
        levels = {
            label or "not given": members
            for label in order
            if (members := [score for score, own in zip(scores, labels, strict=True) if own == label])
        }
        if len(levels) > 1:
            grouped[column] = levels
    return grouped


def _labels(values: list[str]) -> tuple[list[str], list[str]]:
    """Each value's level, and the levels in their order."""
    counts = Counter(value for value in values if value)
    numbers = {value: _number(value) for value in counts}
    numeric = all(math.isfinite(number) for number in numbers.values())
    if numeric and len(counts) > MOST_LEVELS:
        given = [numbers[value] for value in values if value]
        edges = np.percentile(given, [25, 50, 75], method="lower")
        names = [f"≤ {edges[0]:g}", f"{edges[0]:g} to {edges[1]:g}", f"{edges[1]:g} to {edges[2]:g}", f"> {edges[2]:g}"]
        return [value and names[np.searchsorted(edges, numbers[value])] for value in values], [*names, ""]
    common = [value for value, _ in counts.most_common(MOST_LEVELS)]
    common.sort(key=numbers.__getitem__ if numeric else str)
    return [value if not value or value in common else "all others" for value in values], [*common, "all others", ""]


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def volumes_ml(scores: Sequence[CaseScore]) -> np.ndarray:
    """A row of reference and predicted volume for each case that has them."""
    pairs = [(score.reference_ml, score.predicted_ml) for score in scores if score.reference_ml is not None]
    return np.array(pairs, dtype=float).reshape(-1, 2)


def _volume_agreement(scores: Sequence[CaseScore]) -> dict[str, Any] | None:
    reference, predicted = volumes_ml(scores).T
    sd = standard_deviation(predicted - reference)
    if sd is None:
        return None
    bias = float(np.mean(predicted - reference))
    spread = reference.var() + predicted.var() + bias**2
    return {
        "n": len(reference),
        "bias_ml": bias,
        "limits_of_agreement_ml": [bias - 1.96 * sd, bias + 1.96 * sd],
        "concordance": float(2 * np.cov(reference, predicted, ddof=0)[0, 1] / spread) if spread else None,
    }
