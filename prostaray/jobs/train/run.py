"""An open run, and what both methods do in it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch

from prostaray.data.cases import Case
from prostaray.data.formats.images.writing import write_mask, write_segments
from prostaray.data.structures import Style, merged_name
from prostaray.distributed.datasets import SharedList
from prostaray.distributed.folds import train_folds
from prostaray.distributed.mailbox import Update
from prostaray.distributed.mapping import map_items
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.jobs.train.cohort import Cohort
from prostaray.models.stage import Stage, Weights, with_prefix, with_prefix_removed
from prostaray.models.structures import carried_over
from prostaray.progress import progress, tracked
from prostaray.runs.cache import ResultCache
from prostaray.runs.config import RunSettings
from prostaray.runs.model_files import Model
from prostaray.runs.run_folder import RunFolder, RunRecord
from prostaray.storage.location import Location
from prostaray.training.plan import Plan, Sampler
from prostaray.training.state import Curves, State

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(eq=False)
class Run:
    """A locked run folder with its cases."""

    folder: RunFolder
    record: RunRecord
    settings: RunSettings  # the record's, or those that `tune` was given
    cohort: Cohort
    require_lock: Callable[[], None]
    cache: Location | None  # `tune` has none: what it leaves unfinished, `train` finishes with the run's own settings

    @property
    def folds(self) -> list[int]:
        """The folds' numbers."""
        return sorted({case.fold for case in self.cohort.cases if case.fold is not None})

    @property
    def main_structure(self) -> str:
        """What most of the references call it."""
        return Counter(merged_name(facts.structures) for facts in self.cohort.facts).most_common(1)[0][0]

    def plan(self, name: str, stages: tuple[Stage, ...], training: np.ndarray, **options: Any) -> Plan:
        """A plan with the run's seed and precision."""
        return Plan(name, stages, training, seed=self.settings.seed, precision=self.settings.precision, **options)

    def fold_plans(
        self,
        stages: tuple[Stage, ...],
        fold_of: Sequence[int | None],
        source: Model | None,
        sampler: Sampler | None = None,
    ) -> list[Plan]:
        """A plan for each fold. `fold_of` has an entry for each example; None keeps it out of every fold."""
        return [
            self.plan(
                f"fold{fold}",
                stages,
                np.flatnonzero([own not in (fold, None) for own in fold_of]),
                validation=np.flatnonzero([own == fold for own in fold_of]),
                sampler=sampler,
                initial=self._initial_weights(stages, source, index) if source else {},
            )
            for index, fold in enumerate(self.folds)
        ]

    def train(self, label: str, plans: Sequence[Plan], examples: SharedList, one_worker: bool = False) -> list[State]:
        """Trains the plans side by side, and returns their final states."""
        done: dict[str, int] = {}
        cluster = replace(self.settings.cluster, workers_per_fold=1) if one_worker else self.settings.cluster
        by_name = {plan.name: plan for plan in plans}
        with progress(label, sum(plan.effort(plan.steps) for plan in plans)) as show:

            def on_update(update: Update) -> None:
                self.require_lock()
                if not update.where and update.steps_done < by_name[update.plan].steps:
                    self.folder.cache.delete()  # a damaged checkpoint: its weights may now come out otherwise
                done[update.plan] = by_name[update.plan].effort(update.steps_done)
                if len(done) == len(plans):
                    show(sum(done.values()))
                if update.where and self.record.trained_on_hardware.get(update.plan) != update.where:
                    self.record.trained_on_hardware[update.plan] = update.where
                    self.folder.write_record(self.record)

            return train_folds(plans, examples, self.folder.checkpoints, cluster, on_update)

    def final_weights(self, plan: str) -> Weights:
        """The weights of a finished plan that is no part of the model."""
        content = self.folder.checkpoints.latest(plan)
        if not content or (state := State.from_bytes(content)).step:
            raise InputError(
                f"{self.folder.checkpoints.folder / plan} is missing or damaged. Restore it to tune again."
            )
        return state.weights

    def fold_curves(self) -> dict[int, Curves]:
        """The learning curves, by fold."""
        curves = self.folder.checkpoints.curves()
        return {fold: curves.get(f"fold{fold}", {}) for fold in self.folds}

    def over_cases(self, label: str, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Maps a function that reads cases over the cluster."""
        local = any(case.image.is_local or (case.mask and case.mask.is_local) for case in self.cohort.cases)
        return tracked(label, map_items(function, items, local_files=local), len(items))

    def cached(self, name: str, kind: type[Result], compute: Callable[[], Result]) -> Result:
        """Returns the cached result of an interrupted run, or computes and caches it."""
        cache = ResultCache(self.cache and self.cache / name, kind)
        if (result := cache.get(name)) is None:
            result = compute()
            self.require_lock()
            cache.put(name, result)
        return result

    def predict_and_score(
        self,
        label: str,
        scorer: Callable[[list[Case]], tuple[list[Image], Result]],
        groups: Sequence[list[Case]],
        kind: type[Result],
    ) -> Iterator[Result]:
        """Saves the masks of each group of cases and yields its figures. An interrupted run's are not made again."""
        cache, left = ResultCache(self.cache and self.cache / "scores", kind), []
        for group in groups:
            figures = cache.get(group[0].name)
            if figures and all(self.folder.prediction(case.name).exists() for case in group):
                yield figures
            else:
                left.append(group)
        for group, (masks, figures) in zip(left, self.over_cases(label, scorer, left), strict=True):
            self.mark(finished=False)  # tuning replaces the masks one by one, and may be cut short
            for case, mask in zip(group, masks, strict=True):
                if mask.layers:
                    every = {
                        Style(name): own for name, own in {self.main_structure: mask.voxels, **mask.layers}.items()
                    }
                    write_segments(every, mask.grid, self.folder.structures(case.name), "model")
                write_mask(mask, self.folder.prediction(case.name), "model")
            cache.put(group[0].name, figures)
            yield figures

    def model(self, settings: Any, members: Sequence[Weights], shared: Weights, source: Model | None) -> Model:
        """The ensemble, with a specification of what its cases show."""
        splits = {"train", *self.settings.held_out} - {"test"}
        used = [facts for case, facts in self.cohort if case.split in splits]
        known, before = self.record.specification, source.specification if source else None
        planes = {facts.plane for facts in used if facts.plane} | set(before.planes if before else ())
        specification = replace(
            known,
            main_structure=self.main_structure,
            # Only DICOM says what it is. The slice-by-slice method is also trained on MR.
            modalities=tuple(sorted({*known.modalities, *(facts.modality for facts in used if facts.modality)})),
            planes=tuple(sorted(planes)) or known.planes,
        )
        digests = {facts.image_digest for facts in used if facts.image_digest and not facts.is_blank}
        return Model(
            settings, specification, members, shared, frozenset(digests.union(source.trained_on if source else ()))
        )

    def mark(self, finished: bool) -> None:
        """Records whether the folder's model, masks and results belong together."""
        self.require_lock()
        if self.record.finished != finished:
            self.record.finished = finished
            self.folder.write_record(self.record)

    def _initial_weights(self, stages: tuple[Stage, ...], source: Model, index: int) -> Weights:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed + index)
            networks = {stage.name: stage.network() for stage in stages}
        wanted = {
            key: value for name, own in networks.items() for key, value in with_prefix(name, own.state_dict()).items()
        }
        try:
            weights = carried_over(
                source.members[index % len(source.members)], source.specification, self.record.specification, wanted
            )
            for name, network in networks.items():
                network.load_state_dict(with_prefix_removed(name, weights | source.shared))
        except RuntimeError:
            raise InputError("The settings change a network's size, so --from cannot start it.") from None
        return weights
