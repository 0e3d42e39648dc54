"""The steps of a run: fit, calibrate, score and publish. `tune` takes the last three on a finished one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from prostaray.evaluation.notes import AUTHORS, notes_on
from prostaray.evaluation.results import write_results
from prostaray.evaluation.scoring import CaseScore
from prostaray.evaluation.slices.scoring import UltrasoundResults
from prostaray.jobs.train.before import against_source
from prostaray.jobs.train.cohort import Cohort
from prostaray.jobs.train.run import Run
from prostaray.runs.model_files import Model


@dataclass(frozen=True, eq=False)
class Calibration:
    """A model with the settings that need no training, and how they were chosen."""

    model: Model
    tuning: Mapping[str, Any] = field(default_factory=dict)  # for the summary
    fold_settings: Mapping[int, Any] = field(default_factory=dict)  # chosen without that fold's own cases


@dataclass(frozen=True, eq=False)
class Scores:
    """What the report shows."""

    title: str
    headline_group: str
    note: str
    cases: Sequence[CaseScore]
    folds: Mapping[int, Mapping[str, float]]
    ultrasound: UltrasoundResults | None = None


@dataclass(eq=False)
class Steps(ABC):
    """Each method's module has a subclass, named `MethodSteps`."""

    run: Run
    calibrates_when_trained: ClassVar[bool]

    @staticmethod
    def specification(known: Any, settings: Any, cohort: Cohort) -> Any:
        """The specification of a new run, from the source model's or the method's own."""
        return cohort.specification(known)

    @abstractmethod
    def fit(self, source: Model | None) -> Model:
        """Trains what is left of the networks, from `source` if there is one."""

    @abstractmethod
    def calibrate(self, model: Model) -> Calibration:
        """Searches the settings that need no training."""

    @abstractmethod
    def score(self, calibration: Calibration) -> Scores:
        """Segments the cases that the networks never saw, and saves and scores their masks."""

    def publish(self, calibration: Calibration, scores: Scores, source: Model | None = None) -> None:
        """Writes the model and the results, and marks the run as finished. It was fine-tuned from `source`."""
        run = self.run
        facts = {case.name: own for case, own in run.cohort}
        cases = [score.against(facts[score.case].mask_by, facts[score.case].mask_origin) for score in scores.cases]
        fine_tuning = against_source(run, source, cases)
        run.require_lock()
        calibration.model.save(run.folder.model)
        extra = {"folds": scores.folds, "group_by": run.settings.group_by}
        by_author = {kind: [name for name in facts if facts[name].mask_by == by] for kind, by in AUTHORS.items()}
        extra |= by_author | ({"fine_tuning": fine_tuning.model_dump()} if fine_tuning else {})
        write_results(
            run.folder.location,
            cases,
            title=scores.title,
            headline_group=scores.headline_group,
            notes=[*run.record.warnings, *notes_on(by_author), scores.note],
            curves=run.fold_curves(),
            extra=extra | ({"tuning": calibration.tuning} if calibration.tuning else {}),
            ultrasound=scores.ultrasound,
            record=run.record,
        )
        run.folder.cache.delete()
        run.folder.checkpoints.keep_only_last()
        run.mark(finished=True)
