"""A statistical shape model of contours, and its weighted fit.

Points are complex numbers inside this module, so that one multiplication turns and scales them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prostaray.geometry.contours import POINTS

STORED_MODES = 20
MAX_DEVIATIONS = 3.0
MIN_GAIN, MAX_ITERATIONS = 0.01, 30


def _complex(points: np.ndarray) -> np.ndarray:
    return points[..., 0] + 1j * points[..., 1]


def _points(values: np.ndarray) -> np.ndarray:
    return np.stack([values.real, values.imag], -1)


def _similarity(source: np.ndarray, target: np.ndarray, weights: np.ndarray) -> tuple[complex, complex]:
    """The factor and shift that take `source` closest to `target`."""
    source_centre, target_centre = np.average(source, weights=weights), np.average(target, weights=weights)
    centred = source - source_centre
    factor = (weights * centred.conj() * (target - target_centre)).sum() / (weights * np.abs(centred) ** 2).sum()
    return factor, target_centre - factor * source_centre


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted contour, and what the fit cost."""

    contour: np.ndarray
    cost: float
    iterations: int


@dataclass(frozen=True, eq=False)
class ShapeModel:
    """A mean contour and its main modes of variation."""

    mean: np.ndarray  # (100, 2), centred, with a root mean square radius of one
    modes: np.ndarray  # (mode, 100, 2), orthonormal
    variances: np.ndarray  # of every mode, also those not stored

    @staticmethod
    def of(contours: Sequence[np.ndarray]) -> "ShapeModel":
        """Generalised Procrustes alignment, then a singular value decomposition."""
        shapes = _complex(np.array(contours))
        shapes -= shapes.mean(1, keepdims=True)
        mean = (shapes / shapes.std(1, keepdims=True)).mean(0)
        for _ in range(5):
            mean = mean / mean.std()
            # Scaled into the mean's tangent plane, so that no mode is spent on size.
            aligned = shapes * POINTS / (shapes * mean.conj()).sum(1, keepdims=True)
            mean = aligned.mean(0)
        _, singular, modes = np.linalg.svd(_points(aligned - mean).reshape(len(shapes), -1), full_matrices=False)
        variances = singular**2 / max(len(shapes) - 1, 1)
        return ShapeModel(_points(mean), modes[:STORED_MODES].reshape(-1, POINTS, 2), variances)

    def explained(self, modes: int) -> float:
        """The share of the variance in the first modes."""
        return float(self.variances[:modes].sum() / max(self.variances.sum(), 1e-30))

    def fit(self, contour: np.ndarray, weights: np.ndarray, modes: int, slide: bool = True) -> Fit:
        """Equation 5 by alternating minimisation, until the cost falls by less than 1%.

        Weights are one over each point's variance. The modes' own variances join the cost as a prior: without it, a
        stretch of tiny weight still decides every mode that the rest leaves open, and its bulge stays.

        With `slide`, each point of the contour is matched anew to the nearest place on the model as it moves: a bulge
        lengthens a contour, and so shifts every point after it.
        """
        target, mean, basis = _complex(contour), _complex(self.mean), _complex(self.modes[:modes])
        deviations = np.sqrt(self.variances[: len(basis)])
        basis = basis * deviations[:, None]
        coefficients, places = np.zeros(len(basis)), np.arange(POINTS, dtype=float)
        cost, iterations = np.inf, 0
        while iterations < MAX_ITERATIONS:
            iterations += 1
            matched_mean, matched_basis = _at(mean, places), _at(basis, places)
            factor, shift = _similarity(matched_mean + coefficients @ matched_basis, target, weights)
            weighted = (factor * matched_basis).conj() * weights
            gram = (weighted @ (factor * matched_basis).T).real + np.eye(len(basis))
            wanted = (weighted @ (target - shift - factor * matched_mean)).real
            coefficients = np.linalg.solve(gram, wanted).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
            fitted = factor * (mean + coefficients @ basis) + shift
            if slide:
                places = _nearest_places(fitted, target)
            before, cost = (
                cost,
                float(weights @ np.abs(_at(fitted, places) - target) ** 2 + coefficients @ coefficients),
            )
            if cost > (1 - MIN_GAIN) * before:
                break
        return Fit(_points(fitted), cost, iterations)


def _at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    index, share = places.astype(int), places % 1
    return values[..., index % POINTS] * (1 - share) + values[..., (index + 1) % POINTS] * share


def _nearest_places(curve: np.ndarray, points: np.ndarray) -> np.ndarray:
    edges, offsets = np.roll(curve, -1) - curve, points[:, None] - curve
    along = ((offsets * edges.conj()).real / (np.abs(edges) ** 2 + 1e-12)).clip(0, 1)
    nearest = np.abs(offsets - along * edges).argmin(1)
    return nearest + along[np.arange(len(points)), nearest]
