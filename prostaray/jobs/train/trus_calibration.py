"""Set an ultrasound model's thresholds and review flag on the calibration subjects, as they are and spoilt."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import Any, cast

import numpy as np

from prostaray.data.cases import Case
from prostaray.distributed.tuning import Trial, search
from prostaray.geometry.metrics import dice
from prostaray.jobs.train.choosing import choose, cost, overlap_and_distance, tuning_summary
from prostaray.jobs.train.flag import with_expectation
from prostaray.jobs.train.run import Run
from prostaray.jobs.train.steps import Calibration
from prostaray.jobs.train.trus_scoring import read_sweep
from prostaray.models.expectation import Attempt
from prostaray.models.stage import with_prefix_removed
from prostaray.models.trus.degrading import DEGRADATIONS, spoilt
from prostaray.models.trus.ensemble import Prediction
from prostaray.models.trus.refinement import ShapeModels, final_mask, shapes_from_weights
from prostaray.models.trus.segmenter import TrusSegmenter
from prostaray.models.trus.settings import Thresholds
from prostaray.models.trus.signs import signs_of
from prostaray.models.trus.slices import joined
from prostaray.models.trus.specification import Certainty
from prostaray.progress import progress
from prostaray.runs.model_files import Model
from prostaray.storage.hashes import digest

NEVER_REFINE = {"agreement": 0.0}
SPACE: dict[str, list[Any]] = {
    "agreement": [0.0, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 1.0],
    "probability": [0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65],
    "modes": [3, 5, 8, 12, 20],
}
# Sweeps are spoilt until they hold this many slices, and the flag needs this many. Then, to replace a source's own.
SPOILT_SLICES, LEAST_SWEEPS, LEAST_TO_REPLACE = 200, 4, 12


@dataclass(frozen=True, eq=False)
class Seen:
    """What the ensemble makes of one calibration slice."""

    subject: str
    is_clean: bool
    prediction: Prediction
    reference: np.ndarray


@dataclass(frozen=True)
class Searched:
    """The trials, the subject of each of their rows and whether it is clean, and what the flag learns from."""

    trials: list[Trial]
    subjects: list[str]
    is_clean: list[bool]
    attempts: list[Attempt]


def calibrated(run: Run, model: Model, sweeps: Sequence[list[Case]], slices: Mapping[str, int]) -> Calibration:
    """Spoilt images give the shape fit enough to be judged on. No trial may pay for them with the clean ones."""
    tuning, start = run.settings.tuning, asdict(model.settings.thresholds)
    sweeps = sorted(sweeps, key=lambda sweep: digest(sweep[0].name))
    before = accumulate((sum(slices[case.name] for case in sweep) for sweep in sweeps), initial=0)
    items = [(sweep, next(before) < SPOILT_SLICES or index < LEAST_TO_REPLACE) for index, sweep in enumerate(sweeps)]

    def searched() -> Searched:
        seen, attempts = list[Seen](), list[Attempt]()
        for own in run.over_cases("Predicting the calibration subjects", _Calibrator(model, run.settings.seed), items):
            seen += own[0]
            attempts += own[1]
        score = _TrialScore(
            seen, shapes_from_weights(with_prefix_removed("shapes", model.shared)), model.specification.certainty
        )
        with progress(f"Searching thresholds on {len(seen)} images", tuning.trials) as show:
            trials = search(score, SPACE, [start, start | NEVER_REFINE], tuning.trials, run.settings.seed, show)
        return Searched(trials, [one.subject for one in seen], [one.is_clean for one in seen], attempts)

    found = run.cached("calibration", Searched, searched)
    on_clean = [cost(trial.scores[found.is_clean], tuning.objective) for trial in found.trials]
    harmless = [trial for trial, own in zip(found.trials, on_clean, strict=True) if own <= on_clean[0]]
    best = choose(harmless, np.array(found.subjects), tuning)
    model = replace(model, settings=replace(model.settings, thresholds=Thresholds(**best.values)))
    least = LEAST_TO_REPLACE if model.specification.review.expectation.signs else LEAST_SWEEPS
    if len({one.case for one in found.attempts}) >= least:
        model = with_expectation(model, found.attempts)
    return Calibration(model, tuning_summary(tuning, found.trials, best))


@dataclass(frozen=True, eq=False)
class _Calibrator:
    model: Model
    seed: int

    def __call__(self, item: tuple[list[Case], bool]) -> tuple[list[Seen], list[Attempt]]:
        (sweep, is_spoilt_too), segmenter = item, cast(TrusSegmenter, self.model.segmenter)
        parts, case, seen, attempts = read_sweep(sweep, segmenter.settings.sweep), sweep[0], [], []
        stacks = joined([part.image for part in parts])
        references = [own for part in parts for own in part.mask.voxels]
        rng = np.random.default_rng([self.seed, zlib.crc32(case.name.encode())])
        can_be_spoilt = is_spoilt_too and len(stacks) == 1 and np.any(references) and np.ptp(stacks[0].voxels)
        for spoil in (None, *(DEGRADATIONS if can_be_spoilt else ())):
            images = (
                [replace(stacks[0], voxels=spoilt(stacks[0].voxels, np.stack(references), spoil, rng))]
                if spoil
                else stacks
            )
            predictions = [one for own in segmenter.ensemble.predict(images, is_sweep=True) for one in own]
            seen += [Seen(case.subject, not spoil, *pair) for pair in zip(predictions, references, strict=True)]
            if signs := signs_of(predictions):
                masks = [final_mask(one, segmenter.settings.thresholds, {})[0] for one in predictions]
                dsc = dice(*(np.concatenate(own, axis=None) for own in (masks, references)))
                attempts.append(Attempt(case.name, 0, not spoil, dsc, signs))
        return seen, attempts


@dataclass(frozen=True, eq=False)
class _TrialScore:
    seen: Sequence[Seen]
    shapes: ShapeModels
    certainty: Certainty

    def __call__(self, values: Mapping[str, Any]) -> np.ndarray:
        rows = []
        for one in self.seen:
            mask, _ = final_mask(one.prediction, Thresholds(**values), self.shapes, self.certainty)
            rows.append(overlap_and_distance(one.reference, mask, one.prediction.spacing_mm))
        return np.array(rows)
