"""What every trained model returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from prostaray.geometry.image import Image


@dataclass(frozen=True)
class SliceOutcome:
    """How one slice of a sweep was contoured."""

    agreement: float
    shape_model_used: bool
    needs_review: bool


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A mask, and how far it can be trusted."""

    mask: Image  # on the input's own grid
    review_reasons: tuple[str, ...] = ()
    agreement: float | None = None  # mean pairwise DSC between the folds' masks
    slices: tuple[SliceOutcome, ...] = ()  # ultrasound only, in stored order
    probability: np.ndarray | None = None  # shaped like the mask; only when maps were asked for
    certainty: np.ndarray | None = None
    expected_dsc: float | None = None  # against a reference, where the model has learned to tell

    @property
    def needs_review(self) -> bool:
        """Whether there is any reason to distrust the mask."""
        return bool(self.review_reasons)


class Segmenter(Protocol):
    """A trained ensemble of any method."""

    def segment(
        self, images: Sequence[Image], positions_mm: Sequence[float] | None = None, maps: bool = False
    ) -> list[Segmentation]:
        """One result an image. With `positions_mm`, from the base, the images are slices of one sweep.

        Raises InputError for an image that the model cannot take.
        """
        ...
