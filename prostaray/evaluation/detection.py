"""Count the parts of a structure, such as lesions, that were found, missed or drawn where there is none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from prostaray.geometry.metrics import bounding_box

MIN_IOU = 0.1  # as in the PI-CAI challenge


@dataclass(frozen=True)
class Detection:
    """One case's counts of parts."""

    found: int = 0
    missed: int = 0
    false: int = 0


def detect(reference: np.ndarray, predicted: np.ndarray) -> Detection:
    """Pairs as many parts as it can, one to one. Voxels that touch, if only at a corner, are one part."""
    if not (either := reference | predicted).any():
        return Detection()
    box = bounding_box(either)
    (truth, parts), (guess, guesses) = (ndimage.label(one[box], np.ones((3, 3, 3))) for one in (reference, predicted))
    both = (truth > 0) & (guess > 0)
    pairs, shared = np.unique(np.stack([truth[both], guess[both]]), axis=1, return_counts=True)
    union = np.bincount(truth.ravel())[pairs[0]] + np.bincount(guess.ravel())[pairs[1]] - shared
    rows, columns = (np.unique(side, return_inverse=True)[1] for side in pairs[:, shared >= MIN_IOU * union])
    matches = np.zeros((rows.max(initial=0) + 1, columns.max(initial=0) + 1))
    matches[rows, columns] = 1
    found = int(matches[optimize.linear_sum_assignment(matches, maximize=True)].sum())
    return Detection(found, parts - found, guesses - found)


def summarise_detection(cases: Sequence[Detection]) -> dict[str, float | None]:
    """The totals, the share of the reference's parts that were found, and the false parts a case."""
    found, missed, false = (sum(getattr(case, name) for case in cases) for name in ("found", "missed", "false"))
    sensitivity = found / (found + missed) if found + missed else None
    return {
        "found": found,
        "missed": missed,
        "false": false,
        "sensitivity": sensitivity,
        "false_per_case": false / len(cases),
    }
