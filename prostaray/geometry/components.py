"""Connected parts of masks, and how well masks agree."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import ndimage


def heaviest_component(mask: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The connected part with the most voxels, or with the greatest sum of `weights`."""
    labels, count = ndimage.label(mask)
    if count < 2:
        return mask
    return labels == np.bincount(labels[mask], None if weights is None else weights[mask]).argmax()


def mean_pairwise_dice(masks: Sequence[np.ndarray]) -> float:
    """The mean DSC over all pairs. Two empty masks agree fully, and so does one mask with itself."""
    sizes = [np.count_nonzero(mask) for mask in masks]
    scores = [
        2 * np.count_nonzero(masks[i] & masks[j]) / (sizes[i] + sizes[j]) if sizes[i] + sizes[j] else 1.0
        for i, j in combinations(range(len(masks)), 2)
    ]
    return float(np.mean(scores)) if scores else 1.0
