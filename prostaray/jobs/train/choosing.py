"""Which trial to take. The starting values stay unless another is better beyond chance."""

from collections.abc import Sequence

import numpy as np

from prostaray.distributed.tuning import Trial
from prostaray.geometry.metrics import Spacing, dice, hausdorff_mm
from prostaray.jobs.train.config import Objective, Tuning
from prostaray.tracking.tracker import Tracker

RESAMPLES, MIN_SUBJECTS = 1000, 3


def overlap_and_distance(reference: np.ndarray, predicted: np.ndarray, spacing_mm: Spacing) -> tuple[float, float]:
    """One row of a trial's scores. A slice that is rightly empty has none."""
    if not reference.any() and not predicted.any():
        return np.nan, np.nan
    return dice(reference, predicted), hausdorff_mm(reference, predicted, spacing_mm)


def cost(scores: np.ndarray, objective: Objective) -> float:
    scored = scores[~np.isnan(scores[:, 0])]
    if not len(scored):
        return 0.0
    if objective == "dsc":
        return 1 - float(scored[:, 0].mean())
    return float(scored[:, 1].mean() if objective == "hd" else np.percentile(scored[:, 1], 95))


def choose(trials: Sequence[Trial], subjects: np.ndarray, tuning: Tuning, usable: np.ndarray | None = None) -> Trial:
    """The first trial holds the starting values. `subjects` and `usable` have an entry for each row of scores."""
    rows = np.arange(len(subjects)) if usable is None else np.flatnonzero(usable)
    best = min(trials, key=lambda trial: cost(trial.scores[rows], tuning.objective))
    groups = [rows[subjects[rows] == subject] for subject in np.unique(subjects[rows])]
    rng, wins = np.random.default_rng(0), 0
    for _ in range(RESAMPLES if len(groups) >= MIN_SUBJECTS and best is not trials[0] else 0):
        drawn = np.concatenate([groups[index] for index in rng.integers(len(groups), size=len(groups))])
        wins += cost(best.scores[drawn], tuning.objective) < cost(trials[0].scores[drawn], tuning.objective)
    return best if wins >= tuning.confidence * RESAMPLES else trials[0]


def logged(trials: Sequence[Trial], tracker: Tracker) -> list[dict[str, float]]:
    """Sends the trials to MLflow, and returns them as rows for the summary."""
    rows = []
    for number, trial in enumerate(trials):
        figures = {
            "dsc": 1 - cost(trial.scores, "dsc"),
            "hd_mm": cost(trial.scores, "hd"),
            "hd_tail_mm": cost(trial.scores, "hd_tail"),
        }
        tracker.log_trial(f"trial {number}", trial.values, figures)
        rows.append(trial.values | figures)
    return rows
