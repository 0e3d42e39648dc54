"""Score the model that a run was fine-tuned from, on the cases that the new one is scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from prostaray.data.cases import Case, sweeps
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.evaluation.fine_tuning import COMPARED, judge_fine_tuning
from prostaray.evaluation.scoring import CaseScore, whole_metrics
from prostaray.jobs.train.run import Run
from prostaray.runs.model_files import Model
from prostaray.runs.stored import SUMMARY
from prostaray.runs.summary import FineTuning, read_summary


def against_source(run: Run, source: Model | None, scores: Sequence[CaseScore]) -> FineTuning | None:
    """A fold is set against the source's fold that it started from, and the ensemble against the ensemble.

    `tune` has no source, and takes its figures from the run's summary.
    """
    if source is None:
        folder = run.folder.location
        earlier = read_summary(folder).fine_tuning if (folder / SUMMARY).exists() else None
        return earlier and judge_fine_tuning(earlier.source, earlier.source_by_case, scores)
    scored = {score.case for score in scores if score.reference_by != "model"}
    seen = {case.subject for case, facts in run.cohort if facts.image_digest in source.trained_on}
    has_channels = {*source.specification.channels[1:]} <= {*run.record.specification.channels}
    cases = [case for case in run.cohort.cases if has_channels and case.name in scored and case.subject not in seen]
    models = {None: source} | {
        fold: replace(source, members=[source.members[index % len(source.members)]])
        for index, fold in enumerate(run.folds)
    }
    by_sweep = run.over_cases("Scoring the source model", _Scorer(models), sweeps(cases))
    before = {case: figures for sweep in by_sweep for case, figures in sweep.items()}
    return judge_fine_tuning(run.record.source_name or f"the model {source.fingerprint}", before, scores)


@dataclass(frozen=True, eq=False)
class _Scorer:
    models: Mapping[int | None, Model]

    def __call__(self, sweep: list[Case]) -> dict[str, dict[str, float]]:
        scans = [read_scan(case) for case in sweep]
        positions_mm = [case.position_mm for case in sweep if case.position_mm is not None]
        results = self.models[sweep[0].fold].segmenter.segment(scans, positions_mm or None)
        rows = (
            whole_metrics(read_mask(case, scan.grid), result.mask)
            for case, scan, result in zip(sweep, scans, results, strict=True)
        )
        return {case.name: {name: row[name] for name in COMPARED} for case, row in zip(sweep, rows, strict=True)}
