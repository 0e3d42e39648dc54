"""Where a gland is, and how large."""

from dataclasses import dataclass

import numpy as np

from prostaray.geometry.sampling import Volume

# An ellipsoid ends √5 standard deviations from its centre.
ELLIPSOID_DEVIATIONS = 5**0.5


@dataclass(frozen=True, eq=False)
class Extent:
    """A gland's centre and radii."""

    centre_mm: np.ndarray
    radii_mm: np.ndarray  # of the ellipsoid along the frame's axes that has the same variances

    @staticmethod
    def of(occupancy: Volume) -> "Extent":
        """Measures a mask or a probability map."""
        values = np.asarray(occupancy.values)
        means, variances = np.zeros(3), np.zeros(3)
        for axis, others in enumerate(((1, 2), (0, 2), (0, 1))):
            profile = values.sum(others, dtype=np.float64)
            means[axis] = np.average(np.arange(len(profile)), weights=profile)
            variances[axis] = np.average((np.arange(len(profile)) - means[axis]) ** 2, weights=profile) + 1 / 12
        radii = ELLIPSOID_DEVIATIONS * np.sqrt(variances) * occupancy.spacing_mm
        return Extent(occupancy.origin_mm + means * occupancy.spacing_mm, radii)

    @property
    def radius_mm(self) -> float:
        """The radius of the ball of the same volume."""
        return float(self.radii_mm.prod() ** (1 / 3))

    @property
    def box_unit_mm(self) -> np.ndarray:
        """The radii, half-way to a ball's, so that a box around a first guess that is too flat can still grow."""
        return np.sqrt(self.radii_mm * self.radius_mm)
