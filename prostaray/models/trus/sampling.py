"""Adaptive sampling: training images are drawn by their likeness to the validation images that went badly."""

import numpy as np
from scipy import sparse


def sampling_probabilities(
    affinities: sparse.csr_array, validation: np.ndarray, errors: np.ndarray, training: np.ndarray, uniform_share: float
) -> np.ndarray:
    """Equation 3, p(j) ∝ Σ C(i, j) e(i) over validation images i, with a uniform share so that none is forgotten."""
    pull = (errors.astype(np.float64) @ affinities[validation])[training]
    uniform = np.full(len(training), 1 / len(training))
    return uniform_share * uniform + (1 - uniform_share) * pull / pull.sum() if pull.sum() > 0 else uniform
