"""The ultrasound method's results: each slice scored under each method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prostaray.data.cases import Case
from prostaray.evaluation.scoring import Outcome, outcome_of
from prostaray.geometry import metrics
from prostaray.geometry.image import Image
from prostaray.runs.cache import Array

ONE_CNN, ENSEMBLE, FULL = STAGES = ("one CNN", "ensemble", "full")  # any other method is a baseline


@dataclass(frozen=True)
class SliceScore:
    """One slice's figures under one method."""

    case: str
    subject: str
    slice: int  # in stored order
    section: str  # "" when unknown or gland-free
    method: str
    refined: bool  # whether the full method fitted the shape model to this slice
    outcome: Outcome
    dsc: float  # NaN when rightly empty, as is hd_mm
    hd_mm: float

    @property
    def has_gland(self) -> bool:
        """Whether the reference is not empty."""
        return self.outcome in ("contoured", "missed")


@dataclass(frozen=True, eq=False)
class SliceExample:
    """Whole 2D arrays of one shape: the report crops them."""

    label: str  # "easy" or "hard"
    case: str
    image: Array
    spacing_mm: Array  # row, column
    reference: Array
    certainty: Array
    masks: Mapping[str, Array]  # by method
    agreement: float | None = None


@dataclass(frozen=True, eq=False)
class UltrasoundResults:
    """What an ultrasound run adds to the report."""

    slices: Sequence[SliceScore]
    # An image and its nearest neighbours in the affinity matrix, all cropped around the gland already.
    neighbours: Sequence[tuple[np.ndarray, Sequence[tuple[np.ndarray, float]]]] = ()
    examples: Sequence[SliceExample] = ()
    explained_variance: Mapping[str, float] = field(default_factory=dict)  # by section, 0 to 1, of the modes in use
    tuned: Mapping[str, Any] = field(default_factory=dict)
    fold_scores: Mapping[int, float] = field(default_factory=dict)  # DSC on the images that steered the sampling


def score_slices(
    case: Case, reference: Image, predictions: Mapping[str, Image], refined: Sequence[bool], sections: Sequence[str]
) -> list[SliceScore]:
    """A row for each slice and method. `refined` and `sections` are in stored order."""
    scores = []
    for index, (truth, was_refined, section) in enumerate(zip(reference.voxels, refined, sections, strict=True)):
        for method, predicted in predictions.items():
            guess = predicted.voxels[index]
            outcome = outcome_of(truth, guess)
            dsc = hd_mm = math.nan
            if outcome != "rightly empty":
                dsc = metrics.dice(truth, guess)
                hd_mm = metrics.hausdorff_mm(truth, guess, reference.grid.spacing_mm[1:])
            scores.append(
                SliceScore(case.name, case.subject, index, str(section), method, bool(was_refined), outcome, dsc, hd_mm)
            )
    return scores
