"""The content of summary.json, which a finished run and an evaluation both have."""

from typing import Any, Literal

from pydantic import BaseModel

from prostaray.errors import InputError
from prostaray.runs.stored import SUMMARY, read_stored
from prostaray.storage.location import Location


class Figure(BaseModel):
    """One metric over some cases. None is not defined."""

    n: int
    mean: float | None
    sd: float | None
    median: float | None
    min: float | None
    max: float | None
    ci95: list[float] | None


class Group(BaseModel):
    """The figures of cases that may be pooled, such as the cross-validated ones."""

    cases: int
    subjects: int
    missed: int
    false_contours: int
    rightly_empty: int
    needs_review: int
    regions: dict[str, dict[str, Figure]]  # by region and metric
    volume_agreement: dict[str, Any] | None
    columns: dict[str, dict[str, dict[str, Figure]]]  # by column, its value and metric
    structures: dict[str, "Group"] = {}  # the further ones, each over the cases that label it
    detection: dict[str, int | float | None] | None = None  # of a further structure's parts


class FineTuning(BaseModel):
    """A fine-tuned model against its source, on the held-out cases that are new to both."""

    source: str
    verdict: Literal["better", "worse", "too few cases to tell"]
    cases: int
    subjects: int
    corrected: int  # of the cases, those whose reference began as a model's mask
    before: dict[str, float]  # the source's means, by metric
    after: dict[str, float]
    dsc_change: float | None  # the mean over subjects
    ci95: list[float] | None
    source_by_case: dict[str, dict[str, float | None]]


class Summary(BaseModel):
    """The figures of a run or an evaluation. The lists at the end name cases."""

    format_version: int = 1
    prostaray_version: str
    title: str
    headline_group: str
    headline: dict[str, float | None]
    notes: list[str]
    groups: dict[str, Group]
    group_by: list[str] = []
    ultrasound: dict[str, Any] = {}
    tuning: dict[str, Any] = {}
    folds: dict[str, dict[str, float | None]] = {}
    fine_tuning: FineTuning | None = None
    trained_on: list[str] = []
    reference_by_model: list[str] = []
    reference_corrected: list[str] = []
    identical: list[str] = []
    other_structure: list[str] = []
    without_prediction: list[str] = []
    without_reference: list[str] = []
    unreadable_reference: list[str] = []
    with_errors: list[str] = []

    def __repr_args__(self) -> Any:
        return [("title", self.title), ("headline", self.headline), ("notes", self.notes)]


def read_summary(folder: Location) -> Summary:
    """Reads the summary of a finished run or evaluation."""
    cure = "Score loose masks with `prostaray evaluate` first."
    if not (folder / SUMMARY).exists():
        raise InputError(f"{folder} has no {SUMMARY}. Give the folder of a finished training run or evaluation. {cure}")
    return read_stored(folder / SUMMARY, Summary, cure)
