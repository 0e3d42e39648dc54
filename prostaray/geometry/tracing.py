"""From a mask to contours and a surface in the patient. Outlines run halfway between voxel centres."""

from collections.abc import Iterator

import numpy as np
from skimage import measure

from prostaray.geometry.contours import trace, with_keyholes
from prostaray.geometry.image import Image

# At exactly one half, voxels that touch along an edge would pinch the surface.
SURFACE_LEVEL = 0.499


def trace_contours(mask: Image, keyholes: bool = False) -> Iterator[tuple[int, np.ndarray]]:
    """Each closed outline with its slice, in patient millimetres.

    A hole is an outline inside another or, with `keyholes`, part of the one around it.
    """
    for index in np.flatnonzero(mask.voxels.any(axis=(1, 2))):
        outlines = trace(mask.voxels[index])
        for points in with_keyholes(outlines) if keyholes else outlines:
            yield int(index), mask.grid.to_patient(np.column_stack([np.full(len(points), index), points]))


def trace_surface(mask: Image) -> tuple[np.ndarray, np.ndarray]:
    """Vertices in patient millimetres and outward triangles of a closed surface. The mask must not be empty."""
    vertices, faces, _, _ = measure.marching_cubes(np.pad(mask.voxels, 1), SURFACE_LEVEL)
    vertices_mm = mask.grid.to_patient(vertices - 1)
    signed_volume = np.linalg.det((vertices_mm - vertices_mm.mean(axis=0))[faces]).sum()
    return vertices_mm, faces if signed_volume > 0 else faces[:, ::-1]
