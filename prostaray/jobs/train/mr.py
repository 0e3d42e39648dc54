"""An MR run: train the folds, segment every case with a model that never saw it, and report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from prostaray.data.cases import Case
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.distributed.datasets import SharedList
from prostaray.distributed.mapping import in_threads
from prostaray.distributed.tuning import search
from prostaray.errors import InputError
from prostaray.evaluation.scoring import CaseScore, score_case
from prostaray.geometry.image import Image
from prostaray.geometry.sampling import CPU
from prostaray.jobs.train.choosing import choose, overlap_and_distance, tuning_summary
from prostaray.jobs.train.cohort import CASES_A_CHUNK, Cohort
from prostaray.jobs.train.encoder import encoder_weights
from prostaray.jobs.train.flag import held_out_attempts, with_expectation
from prostaray.jobs.train.steps import Calibration, Scores, Steps
from prostaray.models.mr.cascade.detail import ENCODER
from prostaray.models.mr.cascade.gland import sized_for
from prostaray.models.mr.published import design as published
from prostaray.models.mr.scan import PreparedScan
from prostaray.models.mr.segmenter import MrSegmenter, stages
from prostaray.models.mr.settings import MrSettings
from prostaray.models.stage import with_prefix
from prostaray.progress import progress
from prostaray.runs.model_files import Model, compact

CROSS_VALIDATION = "cross-validation"
SPACES: dict[str, dict[str, list[Any]]] = {
    "refinement": {"iterations": [0, 1, 2, 3], "stiffness": [0.3, 0.6, 1.2, 2.5, 5.0], "anchor": [0.03, 0.1, 0.3, 1.0]},
    "adaptation": {
        "affine_iterations": [2, 4, 6, 10],
        "iterations": [4, 8, 12],
        "affine_stiffness": [0.01, 0.03, 0.1, 0.3],
        "stiffness": [0.25, 0.5, 1.0, 2.0, 4.0],
    },
}


class MethodSteps(Steps):
    """Every case is cross-validated, so there are none to calibrate on unless `tune` asks."""

    calibrates_when_trained = False

    @staticmethod
    def specification(known: Any, settings: MrSettings, cohort: Cohort) -> Any:
        """Also sizes the box to hold the structures, and has it start from several places."""
        own: Any = cohort.specification(known)
        if settings.design == "published" and (own.structures or own.channels[1:]):
            raise InputError("The published design draws the gland alone, from one channel. Use mr.design=cascade.")
        own = own.with_several_starts()
        return sized_for(
            own, [one for case, one in zip(cohort.cases, cohort.prepared, strict=True) if case.split == "train"]
        )

    def fit(self, source: Model | None) -> Model:
        """Trains the folds."""
        run, settings, examples = self.run, self.run.settings.model, self.run.cohort.prepared
        plans = run.fold_plans(
            stages(settings, run.record.specification), [case.fold for case in run.cohort.cases], source
        )
        shared = source.shared if source else {}
        if settings.design == "cascade" and settings.cascade.detail.encoder and not shared:
            shared = with_prefix(ENCODER, encoder_weights(settings.cascade.detail.encoder))
        plans, members = [replace(plan, initial=plan.initial | shared) for plan in plans], []
        for plan, state in zip(plans, run.train("Training the folds", plans, examples), strict=True):
            # A fine-tuned model keeps its source's templates, which come from more cases.
            templates = (
                published.templates([examples[i] for i in plan.training]) if settings.design == "published" else {}
            )
            weights = templates | plan.initial | state.weights
            members.append(compact({name: value for name, value in weights.items() if name not in shared}))
        model = run.model(settings, members, shared, source)
        return with_expectation(model, held_out_attempts(run, model))

    def calibrate(self, model: Model) -> Calibration:
        """Chooses each fold's settings on the other folds' cases, and the ensemble's on all."""

        def read(case: Case) -> tuple[int | None, PreparedScan, np.ndarray]:
            scan = read_scan(case)
            return (
                case.fold,
                PreparedScan.of(scan, model.specification.preprocessing),
                read_mask(case, scan.grid).voxels,
            )

        # From the configured values, since the model's tuned ones have seen every case.
        run, settings, tuning = self.run, self.run.settings.model, self.run.settings.tuning
        cases, part = [case for case in run.cohort.cases if case.fold is not None], _searched(settings)
        scans = SharedList.of(in_threads(read, cases), CASES_A_CHUNK)
        score = _TrialScore(replace(model, settings=settings), run.folds, scans)
        with progress(f"Searching mr.{part} on {len(cases)} cases", tuning.trials) as show:
            trials = search(
                score, SPACES[part], [asdict(getattr(settings, part))], tuning.trials, run.settings.seed, show
            )
        subjects = np.array([case.subject for case in cases])
        by_fold = {
            fold: choose(trials, subjects, tuning, np.array([case.fold != fold for case in cases]))
            for fold in run.folds
        }
        best = choose(trials, subjects, tuning)
        return Calibration(
            replace(model, settings=_with(settings, best.values)),
            tuning_summary(tuning, trials, best) | {"by_fold": {fold: trial.values for fold, trial in by_fold.items()}},
            {fold: _with(settings, trial.values) for fold, trial in by_fold.items()},
        )

    def score(self, calibration: Calibration) -> Scores:
        """Each case goes to the one fold that never saw it, or to the ensemble if none did."""
        run, model, cases = self.run, calibration.model, self.run.cohort.cases
        # No fold's flag has learned from its own cases.
        attempts = held_out_attempts(run, model) if model.specification.review.expectation.signs else []
        models = {None: model} | {
            fold: replace(
                with_expectation(model, [one for one in attempts if one.fold != fold]),
                settings=calibration.fold_settings.get(fold, model.settings),
                members=[weights],
            )
            for fold, weights in zip(run.folds, model.members, strict=True)
        }
        by_fold = [[case] for case in sorted(cases, key=lambda case: (case.fold is None, case.fold))]
        scores = list(
            run.predict_and_score(
                "Segmenting and scoring", _Scorer(models, run.settings.surface_tolerance_mm), by_fold, CaseScore
            )
        )
        note = "Each cross-validation case was segmented by the one fold that never saw it; other cases by all folds."
        return Scores(
            f"MR, {model.settings.design} design", CROSS_VALIDATION, note, scores, _fold_figures(run.cohort, scores)
        )


@dataclass(frozen=True, eq=False)
class _Scorer:
    models: Mapping[int | None, Model]
    tolerance_mm: float

    def __call__(self, alone: list[Case]) -> tuple[list[Image], CaseScore]:
        (case,) = alone
        scan = read_scan(case)
        (result,) = self.models[case.fold].segmenter.segment([scan])
        group = CROSS_VALIDATION if case.split == "train" else str(case.split)
        score = score_case(
            case,
            read_mask(case, scan.grid),
            result.mask,
            scan,
            group=group,
            review_reasons=result.review_reasons,
            tolerance_mm=self.tolerance_mm,
        )
        return [result.mask], score


def _fold_figures(cohort: Cohort, scores: Sequence[CaseScore]) -> dict[int, dict[str, float]]:
    whole = {score.case: score.regions["whole"] for score in scores}
    rows: dict[int, list[Any]] = {}
    for case, facts in cohort:
        if case.fold is not None and facts.mask_by != "model":
            rows.setdefault(case.fold, []).append(whole[case.name])
    return {
        fold: {name: float(np.mean([row[name] for row in own])) for name in own[0]}
        for fold, own in sorted(rows.items())
    }


def _searched(settings: MrSettings) -> str:
    return "refinement" if settings.design == "cascade" else "adaptation"


def _with(settings: MrSettings, values: Mapping[str, Any]) -> MrSettings:
    part = _searched(settings)
    return replace(settings, **{part: replace(getattr(settings, part), **values)})


@dataclass(frozen=True, eq=False)
class _TrialScore:
    model: Model
    folds: Sequence[int]
    scans: SharedList

    def __call__(self, values: Mapping[str, Any]) -> np.ndarray:
        settings, members = _with(self.model.settings, values), zip(self.folds, self.model.members, strict=True)
        specification, shared = self.model.specification, self.model.shared
        segmenters = {fold: MrSegmenter(settings, specification, [own], shared, CPU) for fold, own in members}
        rows = []
        for index in range(len(self.scans)):
            fold, scan, reference = self.scans[index]
            mask = segmenters[fold].segment_scan(scan).mask
            rows.append(overlap_and_distance(reference, mask.voxels, mask.grid.spacing_mm))
        return np.array(rows)
