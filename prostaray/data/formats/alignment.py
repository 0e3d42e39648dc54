"""Put a mask on its scan's grid without interpolating, or refuse it."""

from itertools import product

import numpy as np

from prostaray.data.formats.images.limits import sizes
from prostaray.data.formats.images.rasters import SPACING_RTOL
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image

# How far any voxel's centre may lie from its partner's: enough for rounded headers, too little for a half-voxel shift.
TOLERANCE_VOXELS = 0.3


def aligned(mask: Image, grid: Grid, source: object) -> Image:
    """Returns the mask on `grid`, swapping, flipping and padding it as its geometry says."""
    turned = mask.reordered(grid.axes)
    start = start_on(turned.grid, grid)
    if start is not None and not start.any() and turned.voxels.shape == tuple(grid.shape):
        return Image(turned.voxels, grid)
    if not (mask.grid.in_patient_frame and grid.in_patient_frame):
        if mask.voxels.shape == tuple(grid.shape) and _same_spacing(mask.grid, grid):
            return Image(mask.voxels, grid)
    # A crop differs in size. The same size at another place is a header gone wrong.
    elif start is not None and turned.voxels.shape != tuple(grid.shape):
        indices = np.argwhere(turned.voxels) + start
        if ((indices >= 0) & (indices < grid.shape)).all():
            voxels = np.zeros(grid.shape, bool)
            voxels[tuple(indices.T)] = True
            return Image(voxels, grid)
    raise mismatch(mask.grid, grid, source)


def mismatch(mask: Grid, scan: Grid, source: object) -> InputError:
    """The error for a mask that is on another grid, which shows both."""
    return InputError(
        f"The mask {source} is on another grid than its image.\n"
        f"    mask:  {describe(mask)}\n    image: {describe(scan)}\n"
        "    Check that they belong together, then export the mask on the image's grid."
    )


def describe(grid: Grid) -> str:
    """A grid in words."""
    rank = 3 if grid.slice_step_known else 2
    text = f"{sizes(grid.shape[::-1])} voxels of {sizes(grid.spacing_mm[::-1][:rank])} mm"
    if not grid.in_patient_frame:
        return f"{text}, no patient frame"
    axes = " ".join(_vector(axis) for axis in grid.axes.T[::-1])
    return f"{text}, origin {_vector(grid.origin_mm)} mm, axes {axes}"


def _vector(values: np.ndarray) -> str:
    return f"({', '.join(f'{value + 0:g}' for value in values.round(3))})"


def start_on(part: Grid, grid: Grid) -> np.ndarray | None:
    """The index in `grid` of the first voxel of `part`, if all its voxels lie on that lattice."""
    corners = np.array(list(product(*[(0, length - 1) for length in part.shape])))
    offsets = grid.to_index(part.to_patient(corners)) - corners
    start = np.round(offsets.mean(axis=0))
    return start.astype(int) if np.abs(offsets - start).max() <= TOLERANCE_VOXELS else None


def _same_spacing(mask: Grid, scan: Grid) -> bool:
    stated = slice(0 if mask.slice_step_known and scan.slice_step_known else 1, None)
    spacing_mm = mask.spacing_mm[stated]
    return bool((spacing_mm == 1).all() or np.allclose(spacing_mm, scan.spacing_mm[stated], rtol=SPACING_RTOL))
