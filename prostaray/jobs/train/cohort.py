"""A training run's cases: each read once, checked, prepared and given its fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from prostaray.data.cases import Case
from prostaray.data.cohorts.checks import CaseFacts, check_cases, unused
from prostaray.data.cohorts.splits import assign
from prostaray.distributed.datasets import SharedList
from prostaray.errors import InputError
from prostaray.jobs.cases import for_reporting, inspect_cases
from prostaray.jobs.train.inherited import Inherited
from prostaray.models.specification import Specification
from prostaray.models.structures import derived_structures
from prostaray.progress import say
from prostaray.runs.config import RunSettings
from prostaray.runs.model_files import Model
from prostaray.runs.run_folder import CaseRecord

CASES_A_CHUNK = 16
OPTIONS = {"channels": "--channel", "structures": "--learn"}


@dataclass(frozen=True, eq=False)
class Cohort:
    """The cases, and two more lists in their order."""

    cases: list[Case]
    facts: list[CaseFacts]
    prepared: SharedList  # what the method keeps of each case
    inherited: Inherited = Inherited()

    def __iter__(self) -> Iterator[tuple[Case, CaseFacts]]:
        return zip(self.cases, self.facts, strict=True)

    def specification(self, known: Specification) -> Specification:
        """`known`, with the channels of these cases and the structures of the training cases."""
        first, training = self.facts[0], [facts for case, facts in self if case.split == "train"]
        names = list(dict.fromkeys(name for facts in training for name in facts.structure_digests))
        return replace(
            known,
            structures=derived_structures(names, [facts.overlaps for facts in training]) + self.inherited.structures,
            channels=("T2" if all(facts.is_t2 for facts in training) else known.channels[0], *first.channels),
            channel_numbers=(first.first_channel, *first.channels.values()),
        )

    def inheriting(self, source: Model, settings: RunSettings, known: Specification) -> "Cohort":
        """The cohort, prepared again if the model to fine-tune has structures that it has no labels for."""
        inherited = Inherited.of(source, self.specification(known))
        if not inherited.structures:
            return self
        inspected = inspect_cases(self.cases, settings.method, known, inherited.added_to)
        return replace(self, prepared=SharedList.of((own for _, own in inspected), CASES_A_CHUNK), inherited=inherited)

    def records(self) -> dict[str, CaseRecord]:
        """What the run's record keeps of each case."""
        return {
            case.name: CaseRecord(
                subject=case.subject,
                split=case.split,
                fold=case.fold,
                position_mm=case.position_mm,
                spacing_mm=[round(step, 4) for step in facts.spacing_mm or ()],
                image=facts.image_digest,
                mask=facts.mask_digest,
                channels=facts.channel_digests,
                structures=facts.structure_digests,
            )
            for case, facts in self
        }


def read_cohort(cases: Sequence[Case], settings: RunSettings, specification: Specification) -> Cohort:
    """Reads on the driver, so that workers need not see its disk. Any error refuses the run."""
    # By name, so that a table that was only sorted anew gives the same run.
    cases = sorted(for_reporting(cases, settings.group_by), key=lambda case: case.name)
    facts: list[CaseFacts] = []

    def prepared() -> Iterator[Any]:
        for known, value in inspect_cases(cases, settings.method, specification):
            facts.append(known)
            yield value

    shared = SharedList.of(prepared(), CASES_A_CHUNK)
    findings = check_cases(cases, facts, settings.method)
    for warning in findings.warnings:
        say(f"Warning: {warning}")
    for kind, names in unused(facts).items():
        say(f"Warning: these {kind} are left unused: {names}. Add them with {OPTIONS[kind]}.")
    if findings.errors:
        raise InputError("\n".join(["Training has not started, because of these problems.", *findings.errors]))
    return Cohort(
        assign(cases, settings.folds, settings.seed, settings.held_out, [own.structure_digests for own in facts]),
        facts,
        shared,
    )
