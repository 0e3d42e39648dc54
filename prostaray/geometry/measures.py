"""The size of a gland."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prostaray.geometry.image import AXIAL_AXES, Image
from prostaray.geometry.metrics import bounding_box

ELLIPSOID_FACTOR = 0.52  # π / 6, as PI-RADS rounds it


@dataclass(frozen=True)
class GlandSize:
    """Diameters are extents along the scan's own axes, as they are measured on its slices. None where unknown."""

    volume_ml: float | None
    ellipsoid_volume_ml: float | None
    width_mm: float | None  # left to right, or along a picture's rows
    height_mm: float | None  # front to back, or down its columns
    length_mm: float | None  # base to apex, or along a sweep


def measure_gland(mask: Image) -> GlandSize:
    """Measures a mask's volume and diameters."""
    grid = mask.grid
    extents_mm: list[float | None] = []
    for axis, others in enumerate([(1, 2), (0, 2), (0, 1)]):
        occupied = np.flatnonzero(mask.voxels.any(axis=others))
        extents_mm.append(float((np.ptp(occupied) + 1) * grid.spacing_mm[axis]) if occupied.size else 0.0)
    if not grid.slice_step_known:
        extents_mm[0] = None
    length, height, width = grid.reordering_to(AXIAL_AXES)[0] if grid.in_patient_frame else range(3)
    return GlandSize(
        volume_ml(mask), ellipsoid_volume_ml(mask), extents_mm[width], extents_mm[height], extents_mm[length]
    )


def ellipsoid_volume_ml(mask: Image) -> float | None:
    """As in PI-RADS v2.1: the greatest width in an axial slice, by the midsagittal height and length."""
    if not (mask.grid.slice_step_known and mask.voxels.any()):
        return volume_ml(mask)
    cropped = mask.voxels[bounding_box(mask.voxels)]
    gland = Image(cropped, replace(mask.grid, shape=cropped.shape))
    gland = gland.reordered() if mask.grid.in_patient_frame else gland

    def span(occupied: Any) -> int:
        return int(np.ptp(np.flatnonzero(occupied))) + 1 if occupied.any() else 0

    areas = np.count_nonzero(gland.voxels, axis=(0, 1))
    midsagittal = gland.voxels[..., np.searchsorted(areas.cumsum(), areas.sum() / 2)]
    voxels = max(map(span, np.asarray(gland.voxels.any(1)))) * span(midsagittal.any(0)) * span(midsagittal.any(1))
    return ELLIPSOID_FACTOR * voxels * float(mask.grid.spacing_mm.prod()) / 1000


def volume_ml(mask: Image) -> float | None:
    """A mask's volume, or None if the step between its slices is not known."""
    return None if mask.grid.voxel_ml is None else int(np.count_nonzero(mask.voxels)) * mask.grid.voxel_ml
