"""A baseline with no network: an active shape model (Cootes et al. 1995), standing in for the one the paper cites.

Each landmark learns the grey profile across the boundary. The mean contour is then moved, coarse to fine, to where the
profiles match best, and weighted by how well they do. It cannot tell that a slice has no gland.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from prostaray.geometry.contours import POINTS, fill, normals
from prostaray.geometry.image import Image
from prostaray.geometry.shape_model import ShapeModel
from prostaray.models.trus.refinement import contour_of
from prostaray.models.trus.slices import Example, working_pixels

STEPS = (0.12, 0.06, 0.03)  # along a profile, in radii of the mean contour
PROFILE, SEARCH, ITERATIONS, MODES = 5, 3, 5, 8
MAX_TRAINING_SLICES = 1500


def _profiles(pixels: np.ndarray, contour: np.ndarray, step: float, reach: int) -> np.ndarray:
    """(landmark, shift, sample), each with zero mean and about unit length."""
    points = (
        contour[:, None] + normals(contour)[:, None] * step * np.arange(-PROFILE - reach, PROFILE + reach + 1)[:, None]
    )
    values = ndimage.map_coordinates(pixels, points.T, order=1, mode="nearest").T
    windows = np.lib.stride_tricks.sliding_window_view(values, 2 * PROFILE + 1, axis=1)
    centred = windows - windows.mean(2, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=2, keepdims=True) + 0.05)


@dataclass(frozen=True, eq=False)
class ShapeBaseline:
    """A mean contour, its modes, and each landmark's grey profile at three scales."""

    pixel_mm: float
    shape: ShapeModel
    start: np.ndarray  # the mean contour, from the image's centre
    steps: np.ndarray
    means: np.ndarray  # (level, landmark, sample)
    precisions: np.ndarray

    @staticmethod
    def of(examples: Sequence[Example], pixel_mm: float) -> "ShapeBaseline":
        """Learns the shape and the profiles from training slices."""
        traced = (
            (case, contour_of(case.mask > 127, np.ones(2)))
            for case in examples[:: len(examples) // MAX_TRAINING_SLICES + 1]
        )
        pairs = [(case.pixels.astype(np.float32), contour) for case, contour in traced if contour is not None]
        start = np.mean([contour - np.array(pixels.shape) / 2 for pixels, contour in pairs], axis=0)
        steps = np.array(STEPS) * np.linalg.norm(start - start.mean(0), axis=1).mean()
        seen = np.array(
            [
                [_profiles(ndimage.gaussian_filter(p, step / 2), contour, step, 0)[:, 0] for p, contour in pairs]
                for step in steps
            ]
        )
        spread = seen - seen.mean(1, keepdims=True)
        covariances = np.einsum("lnpi,lnpj->lpij", spread, spread) / len(pairs) + 1e-3 * np.eye(2 * PROFILE + 1)
        shape = ShapeModel.of([contour for _, contour in pairs])
        return ShapeBaseline(pixel_mm, shape, start, steps, seen.mean(1), np.linalg.inv(covariances))

    def segment(self, image: Image, grey_percentiles: tuple[float, float]) -> np.ndarray:
        """Masks for the slices of an upright image."""
        shape = image.grid.shape[1:]
        slices = working_pixels(image, self.pixel_mm, grey_percentiles).numpy()
        return np.stack([fill((self._contour(pixels) + 0.5) * shape / pixels.shape - 0.5, shape) for pixels in slices])

    def _contour(self, pixels: np.ndarray) -> np.ndarray:
        contour = self.start + np.array(pixels.shape) / 2
        for step, mean, precision in zip(self.steps, self.means, self.precisions, strict=True):
            smooth = ndimage.gaussian_filter(pixels, step / 2)
            for _ in range(ITERATIONS):
                misfit = _profiles(smooth, contour, step, SEARCH) - mean[:, None]
                costs = (misfit @ precision * misfit).sum(2)
                best = costs.argmin(1)
                targets = contour + normals(contour) * step * (best - SEARCH)[:, None]
                weights = 1 / (PROFILE + costs[np.arange(POINTS), best])
                contour = self.shape.fit(targets, weights, MODES, slide=False).contour
        return contour
