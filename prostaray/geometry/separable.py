"""Linear resampling between grids that share their axes. An axis at a time is far quicker than point by point."""

from collections.abc import Sequence

import numpy as np


def resampled_along_axes(values: np.ndarray, indices: Sequence[np.ndarray], zero_outside: bool = False) -> np.ndarray:
    """The values at each combination of these fractional indices. Outside the grid, the nearest value or zero."""
    values = np.asarray(values, np.float32)
    for along in indices:
        size = len(values)
        along = along if zero_outside else np.clip(along, 0, size - 1)
        weights = np.maximum(1 - np.abs(np.arange(size)[:, None] - along), 0).astype(np.float32)
        values = np.tensordot(values, weights, (0, 0))
    return values
