"""Summaries and paired tests. Subjects, not cases, are the independent units. None stands for "not defined"."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

RESAMPLES = 2000
# Resamples never leave the range of the subjects, which holds the truth far less than 95% of the time if they are few.
MIN_SUBJECTS = 5
Values = Sequence[float] | np.ndarray


def describe(values: Values, subjects: Sequence[str]) -> dict[str, Any]:
    """The count, mean, spread and interval of a metric. NaN marks a case with nothing to measure."""
    kept = ~np.isnan(values)
    numbers = np.asarray(values)[kept]
    if not numbers.size:
        return dict.fromkeys(("mean", "sd", "median", "min", "max", "ci95")) | {"n": 0}
    return {
        "n": len(numbers),
        "mean": float(numbers.mean()),
        "sd": standard_deviation(numbers),
        "median": float(np.median(numbers)),
        "min": float(numbers.min()),
        "max": float(numbers.max()),
        "ci95": bootstrap_interval(numbers, np.asarray(subjects)[kept].tolist()),
    }


def standard_deviation(values: Values) -> float | None:
    """The sample standard deviation, of two values or more."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def bootstrap_interval(values: Values, subjects: Sequence[str]) -> list[float] | None:
    """The 95% percentile interval of the mean over cases, drawing whole subjects."""
    sums, counts = _totals_by_subject(values, subjects)
    if len(sums) < MIN_SUBJECTS:
        return None
    drawn = resampled(len(sums))
    return np.percentile(sums[drawn].sum(axis=1) / counts[drawn].sum(axis=1), [2.5, 97.5]).tolist()


def resampled(subjects: int, resamples: int = RESAMPLES) -> np.ndarray:
    """Seeded draws of subjects' indices with replacement, a row for each resample."""
    return np.random.default_rng(0).integers(subjects, size=(resamples, subjects))


def subject_means(values: Values, subjects: Sequence[str]) -> np.ndarray:
    """Each subject's mean, in the order of their names."""
    sums, counts = _totals_by_subject(values, subjects)
    return sums / counts


def paired_t_p(differences: Values) -> float | None:
    """The p of a two-sided t-test that the differences are zero."""
    if len(differences) < 2:
        return None
    if not np.any(differences):
        return 1.0
    if np.ptp(differences) <= 1e-12 * np.abs(differences).max():
        return None  # no spread to test against
    return float(stats.ttest_1samp(differences, 0).pvalue)


def wilcoxon_p(differences: Values) -> float | None:
    """The p of Wilcoxon's signed-rank test that the differences are zero."""
    if len(differences) < 2:
        return None
    changed = np.array([each for each in differences if each])  # Wilcoxon's own rule: zeros are dropped
    return float(stats.wilcoxon(changed).pvalue) if changed.size else 1.0


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction, over the tests that could be made."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    floor = 0.0
    for rank, (p, index) in enumerate(ranked):
        corrected[index] = floor = max(floor, min(1.0, p * (len(ranked) - rank)))
    return corrected


def _totals_by_subject(values: Values, subjects: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    index = np.unique(subjects, return_inverse=True)[1]
    return np.bincount(index, weights=values), np.bincount(index)
