"""Spoil a sweep as ultrasound is spoilt, so that a run can see what its model's failures look like."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

# Each takes (slice, row, column) values from zero up, the gland's centre and radius in pixels, a grade from 0 to 1 and
# a generator, and gives the spoilt values.
Degradation = Callable[[np.ndarray, np.ndarray, float, float, np.random.Generator], np.ndarray]


def shadow(values: np.ndarray, centre: np.ndarray, radius: float, grade: float, rng: np.random.Generator) -> np.ndarray:
    """A calcification or air takes the echo from a wedge across the outline."""
    angle = rng.uniform(0, 2 * np.pi)
    tip = centre + radius * rng.uniform(-0.3, 0.7) * np.array([np.cos(angle), np.sin(angle)])
    down, across = np.indices(values.shape[1:]) - tip[:, None, None]
    off_axis = np.abs((np.arctan2(across, down) - angle + np.pi) % (2 * np.pi) - np.pi)
    return values * np.clip((off_axis - grade) / 0.3, rng.uniform(0, 0.2), 1)


def haze(values: np.ndarray, centre: np.ndarray, radius: float, grade: float, rng: np.random.Generator) -> np.ndarray:
    """Clutter lays a speckled veil over the image."""
    grain = ndimage.gaussian_filter(rng.standard_normal(values.shape), (0, radius / 40, radius / 20))
    veil = ndimage.zoom(rng.random((4, 4)), np.divide(values.shape[1:], 4), order=1) * np.abs(
        1 + grain / grain.std() / 3
    )
    return values + 3 * grade * values[values > 0].mean() * veil * (values > 0)


def blur(values: np.ndarray, centre: np.ndarray, radius: float, grade: float, rng: np.random.Generator) -> np.ndarray:
    """Up to a fifth of the gland's radius."""
    return ndimage.gaussian_filter(values, (0, *[grade * radius / 5] * 2), truncate=2.5)


DEGRADATIONS: tuple[Degradation, ...] = (shadow, haze, blur)
LEAST_GRADE = 0.15


def spoilt(values: np.ndarray, gland: np.ndarray, spoil: Degradation, rng: np.random.Generator) -> np.ndarray:
    """A sweep's values under one degradation, of a random grade. `gland` is its mask, which is not empty."""
    outline = np.argwhere(gland.any(0))
    values, radius = np.subtract(values, values.min(), dtype=np.float32), float(np.sqrt(len(outline) / np.pi))
    return spoil(values, outline.mean(0), radius, rng.uniform(LEAST_GRADE, 1), rng).astype(np.float32)
