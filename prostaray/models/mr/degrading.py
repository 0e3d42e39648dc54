"""Spoil a scan as clinics' scans are spoilt, so that a run can see what its model's failures look like."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from prostaray.geometry.sampling import CPU, Volume
from prostaray.models.augmentation import upsampled
from prostaray.models.mr.extent import Extent

# Each takes the scan, the gland, a grade from 0 to 1 and a generator, and gives the spoilt values.
Degradation = Callable[[Volume, Extent, float, np.random.Generator], np.ndarray]


def void(scan: Volume, gland: Extent, grade: float, rng: np.random.Generator) -> np.ndarray:
    """Metal, such as a hip implant, takes the signal from a ball that reaches into the gland."""
    side = np.array([rng.normal(0, 0.3), rng.normal(0, 0.4), rng.choice([-1, 1])])
    side, radius_mm = side / np.linalg.norm(side), rng.uniform(20, 45)
    centre_mm = gland.centre_mm + side * (np.linalg.norm(side * gland.radii_mm) * (1 - grade) + radius_mm)
    axes = zip(
        np.indices(scan.values.shape, np.float32, sparse=True), scan.spacing_mm, scan.origin_mm - centre_mm, strict=True
    )
    distance_mm = np.sqrt(sum((index * float(step) + float(start)) ** 2 for index, step, start in axes))
    kept = np.clip(0.5 + (distance_mm - radius_mm) / rng.uniform(2, 14), rng.uniform(0, 0.15), 1)
    return _with_noise(np.asarray(scan.values) * kept, 0.04 * _level(scan, gland), rng)


def blur(scan: Volume, gland: Extent, grade: float, rng: np.random.Generator) -> np.ndarray:
    """Up to 5 mm."""
    return ndimage.gaussian_filter(np.asarray(scan.values), 5 * grade / scan.spacing_mm, truncate=2.5)


def noise(scan: Volume, gland: Extent, grade: float, rng: np.random.Generator) -> np.ndarray:
    """Rician, up to the gland's own level."""
    return _with_noise(np.asarray(scan.values), grade * _level(scan, gland), rng)


def bias(scan: Volume, gland: Extent, grade: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth field, far stronger than those that training shows."""
    return (
        np.asarray(scan.values) * upsampled(rng.normal(0, 3 * grade, (3, 6, 6)), scan.values.shape, CPU).exp().numpy()
    )


DEGRADATIONS: tuple[Degradation, ...] = (void, void, blur, noise, bias)


def _level(scan: Volume, gland: Extent) -> float:
    return float(scan.cropped(gland.centre_mm - gland.radii_mm / 2, gland.centre_mm + gland.radii_mm / 2).values.mean())


def _with_noise(values: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    real, imaginary = deviation * rng.standard_normal((2, *values.shape), np.float32)
    return np.hypot(values + real, imaginary)
