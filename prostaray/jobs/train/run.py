"""An open run, and the steps that both methods take in it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from prostaray.data.cases import Case
from prostaray.data.formats.images.writing import write_mask
from prostaray.data.structures import merged_name
from prostaray.distributed.datasets import Shared
from prostaray.distributed.folds import train_folds
from prostaray.distributed.mailbox import Update
from prostaray.distributed.mapping import map_items
from prostaray.errors import InputError
from prostaray.evaluation.results import write_results
from prostaray.evaluation.scoring import CaseScore
from prostaray.geometry.image import Image
from prostaray.jobs.train.cohort import Cohort
from prostaray.jobs.train.config import RunSettings
from prostaray.models.mr.settings import MrSettings
from prostaray.models.stage import Stage, Weights, with_prefix_removed
from prostaray.models.trus.settings import TrusSettings
from prostaray.progress import progress, tracked
from prostaray.runs.cache import Ledger
from prostaray.runs.model_files import Model
from prostaray.runs.run_folder import RunFolder
from prostaray.tracking.tracker import Tracker
from prostaray.training.plan import Plan
from prostaray.training.state import Curves, State

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(eq=False)
class Run:
    folder: RunFolder
    record: dict[str, Any]  # config.json
    settings: RunSettings
    cohort: Cohort
    source: Model | None  # what it is fine-tuned from; when tuning again, the run's own model
    tracker: Tracker
    require_lock: Callable[[], None]
    retuning: bool = False
    curves: dict[int, Curves] = field(default_factory=dict)

    @property
    def folds(self) -> list[int]:
        return sorted({case.fold for case in self.cohort.cases if case.fold is not None})

    def fold_plans(
        self, stages: tuple[Stage, ...], fold_of: Sequence[int | None], adaptive: bool = False
    ) -> list[Plan]:
        """`fold_of` has an entry for each example; None keeps it out of every fold."""
        return [
            Plan(
                f"fold{fold}",
                stages,
                training=np.flatnonzero([own not in (fold, None) for own in fold_of]),
                validation=np.flatnonzero([own == fold for own in fold_of]),
                seed=self.settings.seed,
                adaptive=adaptive,
                precision=self.settings.precision,
                initial=self._initial_weights(stages, index),
            )
            for index, fold in enumerate(self.folds)
        ]

    def train(
        self, label: str, plans: Sequence[Plan], examples: Shared, affinities: Any = None, one_worker: bool = False
    ) -> list[State]:
        if self.retuning:
            return [self._finished_state(plan) for plan in plans]
        done: dict[str, int] = {}
        cluster = replace(self.settings.cluster, workers_per_fold=1) if one_worker else self.settings.cluster
        by_name = {plan.name: plan for plan in plans}
        with progress(label, sum(plan.effort(plan.steps) for plan in plans)) as show:

            def on_update(update: Update) -> None:
                self.require_lock()
                if not update.where and update.steps_done < by_name[update.plan].steps:
                    self.folder.ledgers.delete()  # a damaged checkpoint: its weights may now come out otherwise
                done[update.plan] = by_name[update.plan].effort(update.steps_done)
                if len(done) == len(plans):
                    show(sum(done.values()))
                if update.where and self.record["trained_on_hardware"].get(update.plan) != update.where:
                    self.record["trained_on_hardware"][update.plan] = update.where
                    self.folder.write_record(self.record)
                self._log_curves(update.plan, update.curves or {})

            return train_folds(plans, examples, self.folder.checkpoints, cluster, on_update, affinities)

    def over_cases(self, label: str, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        local = any(case.image.is_local or (case.mask and case.mask.is_local) for case in self.cohort.cases)
        return tracked(label, map_items(function, items, local_files=local), len(items))

    def once(self, name: str, kind: type[Result], compute: Callable[[], Result]) -> Result:
        """Or what an interrupted command computed."""
        ledger = Ledger(self.folder.ledgers / name, kind)
        if (result := ledger.get(name)) is None:
            result = compute()
            self._keep(ledger, name, result)
        return result

    def predict_and_score(
        self,
        label: str,
        scorer: Callable[[list[Case]], tuple[list[Image], Result]],
        groups: Sequence[list[Case]],
        kind: type[Result],
    ) -> Iterator[Result]:
        """Saves the masks of each group of cases and gives its figures, without redoing an interrupted command's."""
        ledger, left = Ledger(self.folder.ledgers / "scores", kind), []
        for group in groups:
            figures = ledger.get(group[0].name)
            if figures and all(self.folder.prediction(case.name).exists() for case in group):
                yield figures
            else:
                left.append(group)
        for group, (masks, figures) in zip(left, self.over_cases(label, scorer, left), strict=True):
            for case, mask in zip(group, masks, strict=True):
                self._save_prediction(case, mask)
            self._keep(ledger, group[0].name, figures)
            yield figures

    def model(
        self, settings: MrSettings | TrusSettings, members: Sequence[Weights], shared: Weights, splits: Sequence[str]
    ) -> Model:
        """`splits` are those that it was fitted or tuned on."""
        used = [facts for case, facts in zip(self.cohort.cases, self.cohort.facts, strict=True) if case.split in splits]
        # Only DICOM says what it is. The slice-by-slice method is also trained on MR.
        modalities = {facts.modality for facts in used if facts.modality} | (
            {"MR"} if self.record["method"] == "mr" else set()
        )
        ((structure, _),) = Counter(merged_name(facts.structures) for facts in used).most_common(1)
        digests = {facts.image_digest for facts in used if facts.image_digest and not facts.is_blank}
        if self.source:
            modalities, digests = modalities | self.source.modalities, digests | self.source.trained_on
        return Model(settings, members, shared, frozenset(modalities), frozenset(digests), structure)

    def finish(self, model: Model, scores: Sequence[CaseScore], notes: Sequence[str], **results: Any) -> None:
        self.require_lock()
        model.save(self.folder.model)
        notes = [*self.record["warnings"], *notes]
        origins = {case.name: own.mask_origin for case, own in zip(self.cohort.cases, self.cohort.facts, strict=True)}
        scores = [replace(score, reference_origin=origins[score.case]) for score in scores]
        by_model = [
            case.name for case, own in zip(self.cohort.cases, self.cohort.facts, strict=True) if own.mask_by_model
        ]
        results["extra"] |= {"group_by": self.settings.group_by, "reference_by_model": by_model}
        write_results(self.folder.location, scores, notes=notes, curves=self.curves, **results)
        self.folder.ledgers.delete()
        self.folder.checkpoints.keep_only_last()
        self.record["finished"] = True
        self.folder.write_record(self.record)

    def _keep(self, ledger: Ledger[Result], name: str, result: Result) -> None:
        # What `tune` leaves unfinished, `train` finishes with the run's own settings.
        if not self.retuning:
            self.require_lock()
            ledger.put(name, result)

    def _save_prediction(self, case: Case, mask: Image) -> None:
        self.require_lock()
        if self.record["finished"]:
            # Tuning replaces the masks one by one. Cut short, the run must not pass for whole.
            self.record["finished"] = False
            self.folder.write_record(self.record)
        write_mask(mask, self.folder.prediction(case.name), by_model=True)

    def _initial_weights(self, stages: tuple[Stage, ...], index: int) -> Weights:
        if not self.source or self.retuning:
            return {}
        weights = self.source.members[index % len(self.source.members)]
        for stage in stages:
            try:
                stage.network().load_state_dict(with_prefix_removed(stage.name, weights))
            except RuntimeError:
                raise InputError(f"The settings change the {stage.name} network, so --from cannot start it.") from None
        return weights

    def _finished_state(self, plan: Plan) -> State:
        content = self.folder.checkpoints.latest(plan.name)
        if not content or plan.steps_done(state := State.from_bytes(content)) < plan.steps:
            raise InputError(
                f"{self.folder.checkpoints.folder / plan.name} is missing or damaged. Restore it to tune again."
            )
        self._log_curves(plan.name, state.curves)
        return state

    def _log_curves(self, plan: str, curves: Curves) -> None:
        fold = int(plan.removeprefix("fold")) if plan.startswith("fold") else None
        for name, points in curves.items():
            self.tracker.log_curve(fold, name if fold is not None else f"{plan} {name}", points)
        if fold is not None:
            self.curves[fold] = curves or self.curves.get(fold, {})
