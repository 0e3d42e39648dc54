"""Overlap and surface distances between two masks on one grid, in 2D or 3D."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

Spacing = Sequence[float] | np.ndarray  # in array order

SURFACE_TOLERANCE_MM = 2.0
# Files keep spacing as float32: four voxels of 0.50000006 mm are still within 2 mm.
SPACING_ROUNDING_MM = 1e-5


@dataclass(frozen=True, eq=False)
class SurfaceDistances:
    """For each surface voxel of a mask, the way to the other mask's surface, and the voxel's index on axis 0."""

    from_reference_mm: np.ndarray
    from_predicted_mm: np.ndarray
    reference_slices: np.ndarray
    predicted_slices: np.ndarray

    def within(self, slices: np.ndarray) -> "SurfaceDistances":
        """Only the surface voxels in the slices marked true. The cut adds no surface of its own."""
        reference, predicted = slices[self.reference_slices], slices[self.predicted_slices]
        return SurfaceDistances(
            self.from_reference_mm[reference],
            self.from_predicted_mm[predicted],
            self.reference_slices[reference],
            self.predicted_slices[predicted],
        )

    @property
    def pooled_mm(self) -> np.ndarray:
        """The distances of both directions."""
        return np.concatenate([self.from_reference_mm, self.from_predicted_mm])

    @property
    def abd_mm(self) -> float:
        """The average boundary distance."""
        return float(self.pooled_mm.mean()) if self.pooled_mm.size else 0.0

    @property
    def hd_mm(self) -> float:
        """The Hausdorff distance."""
        return float(self.pooled_mm.max(initial=0))

    @property
    def hd95_mm(self) -> float:
        """The larger of the two directions' 95th percentiles."""
        directions = (self.from_reference_mm, self.from_predicted_mm)
        return max((float(np.percentile(each, 95)) for each in directions if each.size), default=0.0)

    def surface_dice(self, tolerance_mm: float = SURFACE_TOLERANCE_MM) -> float:
        """The share of both surfaces that lies within the tolerance of the other."""
        return float((self.pooled_mm <= tolerance_mm + SPACING_ROUNDING_MM).mean()) if self.pooled_mm.size else 1.0


def dice(a: np.ndarray, b: np.ndarray) -> float:
    """The Dice coefficient. Two empty masks agree, and score 1."""
    _require_same_shape(a, b)
    total = np.count_nonzero(a) + np.count_nonzero(b)
    return float(2 * np.count_nonzero(np.logical_and(a, b)) / total) if total else 1.0


def hausdorff_mm(a: np.ndarray, b: np.ndarray, spacing_mm: Spacing) -> float:
    """The Hausdorff distance: the image's diagonal if one mask is empty, 0 if both are."""
    return surface_distances(a, b, spacing_mm).hd_mm


def relative_volume_difference(reference: np.ndarray, predicted: np.ndarray) -> float:
    """In percent of the reference, positive when the prediction is larger. NaN for an empty reference."""
    size = np.count_nonzero(reference)
    return float(100 * (np.count_nonzero(predicted) - size) / size) if size else float("nan")


def diagonal_mm(shape: Sequence[int], spacing_mm: Spacing) -> float:
    """The length of an image's diagonal."""
    spacing = _measured_spacing(shape, spacing_mm)
    return float(np.linalg.norm(np.array(shape[-len(spacing) :]) * spacing))


def surface_distances(reference: np.ndarray, predicted: np.ndarray, spacing_mm: Spacing) -> SurfaceDistances:
    """Where the other mask is empty, every distance is the image's diagonal. One slice is measured as 2D."""
    _require_same_shape(reference, predicted)
    spacing = _measured_spacing(reference.shape, spacing_mm)
    first, second = (_surface_indices(mask, len(spacing)) for mask in (reference, predicted))
    if len(first) and len(second):
        first_mm, second_mm = (indices[:, -len(spacing) :] * spacing for indices in (first, second))
        from_first, from_second = KDTree(second_mm).query(first_mm)[0], KDTree(first_mm).query(second_mm)[0]
    else:
        diagonal = diagonal_mm(reference.shape, spacing_mm)
        from_first, from_second = np.full(len(first), diagonal), np.full(len(second), diagonal)
    return SurfaceDistances(from_first, from_second, first[:, 0], second[:, 0])


def in_plane_distances(reference: np.ndarray, predicted: np.ndarray, pixel_mm: Spacing) -> SurfaceDistances:
    """Each slice of a stack measured as 2D, for stacks whose step between slices is unknown."""
    slices = [surface_distances(a, b, pixel_mm) for a, b in zip(reference, predicted, strict=True)]
    return SurfaceDistances(
        np.concatenate([each.from_reference_mm for each in slices]),
        np.concatenate([each.from_predicted_mm for each in slices]),
        np.repeat(np.arange(len(slices)), [len(each.from_reference_mm) for each in slices]),
        np.repeat(np.arange(len(slices)), [len(each.from_predicted_mm) for each in slices]),
    )


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box that holds a mask, which must not be empty."""
    others = [tuple(other for other in range(mask.ndim) if other != axis) for axis in range(mask.ndim)]
    occupied = [np.flatnonzero(mask.any(axis=axes)) for axes in others]
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in occupied)


def _surface_indices(mask: np.ndarray, dimensions: int) -> np.ndarray:
    """Voxels with a face neighbour outside the mask along the last `dimensions` axes. Beyond the image is outside."""
    if not mask.any():
        return np.empty((0, mask.ndim), dtype=int)
    box = bounding_box(mask)
    inside = mask[box].astype(bool, copy=False)
    faces = ndimage.generate_binary_structure(dimensions, 1)[(None,) * (mask.ndim - dimensions)]
    return np.argwhere(inside & ~ndimage.binary_erosion(inside, faces)) + np.array([side.start for side in box])


def _measured_spacing(shape: Sequence[int], spacing_mm: Spacing) -> np.ndarray:
    if len(spacing_mm) != len(shape):
        raise ValueError(f"expected {len(shape)} spacings for a mask of shape {tuple(shape)}, got {len(spacing_mm)}")
    spacing = np.asarray(spacing_mm, dtype=float)
    return spacing[1:] if len(shape) == 3 and shape[0] == 1 else spacing


def _require_same_shape(a: np.ndarray, b: np.ndarray) -> None:
    if a.shape != b.shape:
        raise ValueError(f"expected masks of one shape, got {a.shape} and {b.shape}")
