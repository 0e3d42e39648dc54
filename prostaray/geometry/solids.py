"""A mask as a smooth solid in the patient, which can be cut by any other slices."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy import ndimage

from prostaray.geometry.image import Grid, Image
from prostaray.geometry.metrics import bounding_box
from prostaray.geometry.separable import resampled_along_axes

LATTICE_MM, MOST_CELLS = 0.5, 2e7
LEAST_REACH_MM = 6.0  # how far from the outline its distance is told, and at least two slices
SMOOTHING_PIXELS, ROUNDING_MM = 0.6, 0.05


@dataclass(frozen=True, eq=False)
class Solid:
    """Where `levels` are negative. Near its surface they are about the distance to it, in millimetres."""

    levels: Image

    @staticmethod
    def of(mask: Image) -> "Solid":
        """Interpolates between the outlines of the thickest slices. The mask must not be empty."""
        grid, box = mask.grid, bounding_box(mask.voxels)
        order = np.argsort(-grid.spacing_mm, kind="stable")
        spacing_mm = grid.spacing_mm[order]
        padding = np.ceil(2 / spacing_mm).astype(int) + np.array([0, 2, 2])
        inside = np.pad(mask.voxels[box].transpose(order), padding[:, None])
        reach_mm = max(LEAST_REACH_MM, 2 * spacing_mm[0])
        slices = [signed_distance_mm(own, spacing_mm[1:]).clip(-reach_mm, reach_mm) for own in inside]

        step_mm = max(LATTICE_MM, (inside.size * spacing_mm.prod() / MOST_CELLS) ** (1 / 3))
        parts = int(np.ceil(spacing_mm[0] / step_mm))
        across = [
            np.arange(0, size - 1, step_mm / own) for size, own in zip(inside.shape[1:], spacing_mm[1:], strict=True)
        ]
        between = [resampled_along_axes(_ends(*pair), [np.arange(parts) / parts, *across]) for pair in pairwise(slices)]
        levels, first = np.concatenate(between), np.array([side.start for side in box]) - padding[np.argsort(order)]
        lattice_mm = np.array([spacing_mm[0] / parts, step_mm, step_mm])
        return Solid(Image(levels, Grid(levels.shape, lattice_mm, grid.to_patient(first), grid.axes[:, order])))

    def holds(self, points_mm: np.ndarray) -> np.ndarray:
        """Whether each of (..., 3) points lies inside."""
        indices = np.moveaxis(self.levels.grid.to_index(points_mm), -1, 0)
        return ndimage.map_coordinates(self.levels.voxels, indices, order=1, cval=1) < 0

    def surface_mm(self) -> np.ndarray:
        """Points all over the surface, where it crosses the lattice's edges."""
        values, crossings = self.levels.voxels, []
        for axis, step in enumerate(np.eye(3, dtype=int)):
            before = np.argwhere(np.diff(values < 0, axis=axis))
            first, second = values[tuple(before.T)], values[tuple((before + step).T)]
            crossings.append(before + step * (first / (first - second))[:, None])
        return self.levels.grid.to_patient(np.concatenate(crossings))


def signed_distance_mm(inside: np.ndarray, pixel_mm: np.ndarray) -> np.ndarray:
    """To a slice's outline, which runs halfway between pixels. It is negative inside, and infinite without one."""
    if not inside.any():
        return np.full(inside.shape, np.inf, np.float32)
    outward, inward = (ndimage.distance_transform_edt(own, pixel_mm) for own in (~inside, inside))
    distance_mm = outward - inward - np.where(inside, -0.5, 0.5) * pixel_mm.min()
    smooth = ndimage.gaussian_filter(distance_mm, SMOOTHING_PIXELS)
    least = 0.05 * pixel_mm.min()  # smoothing moves no pixel to the other side
    return np.where(inside, np.minimum(smooth, -least), np.maximum(smooth, least)).astype(np.float32)


def corners_of(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The eight corners of a box."""
    return np.array(list(product(*zip(low, high, strict=True))))


def _ends(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two slices to interpolate between. A part or a hole that only one of them has ends halfway, as its voxels do."""
    pair = np.array([first, second])
    for (own, other), sign in product(((0, 1), (1, 0)), (1, -1)):
        here, there = sign * (first, second)[own], sign * (first, second)[other]
        parts, count = ndimage.label(here < 0)
        is_alone = (np.bincount(parts[there < 0], minlength=count + 1) == 0)[parts] & (parts > 0)
        pair[other][is_alone] = sign * (ROUNDING_MM - here[is_alone])
    return pair
