"""Which trial to take. The starting values stay unless another is better beyond chance."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from prostaray.distributed.tuning import Trial
from prostaray.evaluation.statistics import resampled
from prostaray.geometry.metrics import Spacing, dice, hausdorff_mm
from prostaray.progress import say
from prostaray.runs.config import Objective, Tuning

RESAMPLES, MIN_SUBJECTS = 1000, 3


def overlap_and_distance(reference: np.ndarray, predicted: np.ndarray, spacing_mm: Spacing) -> tuple[float, float]:
    """The DSC and the Hausdorff distance, or NaN for a slice that is rightly empty."""
    if not reference.any() and not predicted.any():
        return np.nan, np.nan
    return dice(reference, predicted), hausdorff_mm(reference, predicted, spacing_mm)


def cost(scores: np.ndarray, objective: Objective) -> float:
    """What the objective makes of a trial's scores. Lower is better."""
    scored = scores[~np.isnan(scores[:, 0])]
    if not len(scored):
        return 0.0
    if objective == "dsc":
        return 1 - float(scored[:, 0].mean())
    return float(scored[:, 1].mean() if objective == "hd" else np.percentile(scored[:, 1], 95))


def choose(trials: Sequence[Trial], subjects: np.ndarray, tuning: Tuning, usable: np.ndarray | None = None) -> Trial:
    """Returns the best trial if it beats the first in enough resamples of subjects. `usable` selects rows."""
    rows = np.arange(len(subjects)) if usable is None else np.flatnonzero(usable)
    best = min(trials, key=lambda trial: cost(trial.scores[rows], tuning.objective))
    groups = [rows[subjects[rows] == subject] for subject in np.unique(subjects[rows])]
    if best is trials[0]:
        return best
    draws = resampled(len(groups), RESAMPLES * (len(groups) >= MIN_SUBJECTS))
    samples = (np.concatenate([groups[index] for index in drawn]) for drawn in draws)
    wins = sum(
        cost(best.scores[own], tuning.objective) < cost(trials[0].scores[own], tuning.objective) for own in samples
    )
    return best if wins >= tuning.confidence * RESAMPLES else trials[0]


def tuning_summary(tuning: Tuning, trials: Sequence[Trial], chosen: Trial) -> dict[str, Any]:
    """Announces the choice, and returns what the run's summary says of the search."""
    say(f"Chosen: {chosen.values}")
    rows = [
        own.values
        | {
            "dsc": 1 - cost(own.scores, "dsc"),
            "hd_mm": cost(own.scores, "hd"),
            "hd_tail_mm": cost(own.scores, "hd_tail"),
        }
        for own in trials
    ]
    return asdict(tuning) | {"chosen": chosen.values, "results": rows}
