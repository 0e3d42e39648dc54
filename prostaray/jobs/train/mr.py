"""An MR run: train the folds, segment every case with a model that never saw it, and report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from prostaray.data.cases import Case
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.distributed.datasets import Shared
from prostaray.distributed.tuning import search
from prostaray.evaluation.scoring import CaseScore, score_case
from prostaray.geometry.image import Image
from prostaray.geometry.sampling import CPU
from prostaray.jobs.train.choosing import choose, logged, overlap_and_distance
from prostaray.jobs.train.cohort import CASES_A_CHUNK, in_threads
from prostaray.jobs.train.run import Run
from prostaray.models.mr.examples import prepare
from prostaray.models.mr.published import design as published
from prostaray.models.mr.scan import Scan
from prostaray.models.mr.segmenter import MrSegmenter, stages
from prostaray.models.mr.settings import MrSettings
from prostaray.models.stage import Weights
from prostaray.progress import progress, say
from prostaray.runs.model_files import Model, compact

keep = prepare
CROSS_VALIDATION = "cross-validation"
SPACES: dict[str, dict[str, list[Any]]] = {
    "refinement": {"iterations": [0, 1, 2, 3], "stiffness": [0.3, 0.6, 1.2, 2.5, 5.0], "anchor": [0.03, 0.1, 0.3, 1.0]},
    "adaptation": {
        "affine_iterations": [6, 10, 15],
        "iterations": [4, 8, 12],
        "affine_stiffness": [0.01, 0.03, 0.1, 0.3],
        "stiffness": [0.5, 1.0, 2.0, 4.0, 8.0],
    },
}


def carry_out(run: Run, settings: MrSettings) -> None:
    cases, examples = run.cohort.cases, run.cohort.kept
    plans = run.fold_plans(stages(settings), [case.fold for case in cases])
    members = {}
    for fold, plan, state in zip(run.folds, plans, run.train("Training the folds", plans, examples), strict=True):
        # A fine-tuned model keeps its source's templates, which come from more cases.
        templates = published.templates([examples[i] for i in plan.training]) if settings.design == "published" else {}
        members[fold] = compact(templates | plan.initial | state.weights)

    chosen: dict[int | None, MrSettings] = dict.fromkeys([*members, None], settings)
    tuning: dict[str, Any] = {}
    if run.retuning and run.source:
        members = dict(zip(run.folds, run.source.members, strict=True))
        chosen, tuning = _tune(run, settings, members)
    model = run.model(chosen[None], list(members.values()), {}, ["train"])
    models = {None: model} | {fold: Model(chosen[fold], [weights]) for fold, weights in members.items()}

    by_fold = [[case] for case in sorted(cases, key=lambda case: (case.fold is None, case.fold))]
    scores = list(run.predict_and_score("Segmenting and scoring", _Scorer(models), by_fold, CaseScore))
    notes = ["Each cross-validation case was segmented by the one fold that never saw it; other cases by all folds."]
    extra = {"folds": _fold_figures(cases, scores)} | ({"tuning": tuning} if tuning else {})
    run.finish(
        model, scores, notes, title=f"MR, {settings.design} design", headline_group=CROSS_VALIDATION, extra=extra
    )


@dataclass(frozen=True, eq=False)
class _Scorer:
    models: Mapping[int | None, Model]

    def __call__(self, alone: list[Case]) -> tuple[list[Image], CaseScore]:
        (case,) = alone
        scan = read_scan(case)
        (result,) = self.models[case.fold].segmenter.segment([scan])
        group = CROSS_VALIDATION if case.split == "train" else str(case.split)
        score = score_case(
            case, read_mask(case, scan.grid), result.mask, scan, group=group, review_reasons=result.review_reasons
        )
        return [result.mask], score


def _fold_figures(cases: Sequence[Case], scores: Sequence[CaseScore]) -> dict[int, dict[str, float]]:
    whole = {score.case: score.regions["whole"] for score in scores}
    rows: dict[int, list[Any]] = {}
    for case in cases:
        if case.fold is not None:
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
    settings: MrSettings
    members: Mapping[int, Weights]
    scans: Shared

    def __call__(self, values: Mapping[str, Any]) -> np.ndarray:
        segmenters = {fold: MrSegmenter(_with(self.settings, values), [own], CPU) for fold, own in self.members.items()}
        rows = []
        for index in range(len(self.scans)):
            fold, scan, reference = self.scans[index]
            mask = segmenters[fold].segment_scan(scan).mask
            rows.append(overlap_and_distance(reference, mask.voxels, mask.grid.spacing_mm))
        return np.array(rows)


def _tune(
    run: Run, settings: MrSettings, members: Mapping[int, Weights]
) -> tuple[dict[int | None, MrSettings], dict[str, Any]]:
    """Each fold's settings are chosen on the other folds' cases, and the ensemble's on all."""

    def read(case: Case) -> tuple[int | None, Scan, np.ndarray]:
        scan = read_scan(case)
        return case.fold, Scan.of(scan), read_mask(case, scan.grid).voxels

    cases, tuning, part = (
        [case for case in run.cohort.cases if case.fold is not None],
        run.settings.tuning,
        _searched(settings),
    )
    score = _TrialScore(settings, members, Shared.of(in_threads(read, cases), CASES_A_CHUNK))
    with progress(f"Searching mr.{part} on {len(cases)} cases", tuning.trials) as show:
        trials = search(score, SPACES[part], [asdict(getattr(settings, part))], tuning.trials, run.settings.seed, show)
    subjects = np.array([case.subject for case in cases])
    best = {
        fold: choose(trials, subjects, tuning, np.array([case.fold != fold for case in cases]))
        for fold in [*members, None]
    }
    say(f"Chosen: {best[None].values}")
    summary = asdict(tuning) | {
        "chosen": best[None].values,
        "by_fold": {fold: best[fold].values for fold in members},
        "results": logged(trials, run.tracker),
    }
    return {fold: _with(settings, trial.values) for fold, trial in best.items()}, summary
