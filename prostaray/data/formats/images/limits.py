"""The largest and smallest images that are read. Headers are held against these before any voxel is."""

import math
from collections.abc import Iterable

from prostaray.errors import InputError
from prostaray.geometry.image import Grid

MAX_VOXELS = 2**29
MAX_EXTENT_MM = 2500.0
MIN_SPACING_MM = 0.01
MAX_SPACING_MM = 50.0


def check_voxel_count(shape: tuple[int, ...], source: object) -> None:
    """Refuses an image that is empty or has too many voxels."""
    if not 0 < math.prod(shape) <= MAX_VOXELS:
        raise InputError(
            f"{source} claims {sizes(shape[::-1])} voxels; the limit is {MAX_VOXELS:,}. "
            "Crop it around the pelvis, or export it again if its header is damaged."
        )


def check_physical_size(grid: Grid, source: object) -> None:
    """Refuses a spacing or an extent that no scan has."""
    known = slice(0 if grid.slice_step_known else 1, None)
    spacing_mm = grid.spacing_mm[known]
    extent_mm = spacing_mm * grid.shape[known]
    if not spacing_mm.min() >= MIN_SPACING_MM:
        raise InputError(
            f"{source} has a spacing of {sizes(spacing_mm[::-1])} mm, below the limit of {MIN_SPACING_MM} mm. "
            "It may be in metres: give it in millimetres."
        )
    if spacing_mm.max() > MAX_SPACING_MM or extent_mm.max() > MAX_EXTENT_MM:
        raise InputError(
            f"{source} spans {sizes(extent_mm[::-1])} mm at a spacing of {sizes(spacing_mm[::-1])} mm; the limits are "
            f"{MAX_EXTENT_MM:g} mm and {MAX_SPACING_MM:g} mm. Check that its spacing is in millimetres."
        )


def sizes(values: Iterable[float]) -> str:
    """Numbers as in 256 x 256 x 20."""
    return " x ".join(f"{value:.6g}" for value in values)
