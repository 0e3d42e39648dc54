"""From a mask to contours and a surface, and from contours back. Outlines run halfway between voxel centres."""

from collections.abc import Iterator, Sequence

import numpy as np
from skimage import draw, measure

from prostaray.geometry.image import Image

# At exactly one half, voxels that touch along an edge would pinch the surface.
SURFACE_LEVEL = 0.499


def trace_contours(mask: Image) -> Iterator[tuple[int, np.ndarray]]:
    """Each closed outline with its slice, in patient millimetres. A hole is an outline inside another."""
    for index in np.flatnonzero(mask.voxels.any(axis=(1, 2))):
        for closed in measure.find_contours(np.pad(mask.voxels[index], 1), 0.5):
            points = closed[:-1] - 1
            yield int(index), mask.grid.to_patient(np.column_stack([np.full(len(points), index), points]))


def fill_contours(polygons: Sequence[np.ndarray], shape: tuple[int, ...], exclusive_or: bool = False) -> np.ndarray:
    """The pixels whose centres lie inside the (row, column) polygons.

    A polygon inside another is a hole, and one that repeats another is passed over. Polygons that cross are joined,
    unless they are to be combined by `exclusive_or`.
    """
    regions = {}
    for polygon in polygons:
        # Some programs trace through the centres of the outermost pixels; rounding must not lose those.
        snapped = np.where(np.abs(polygon - polygon.round()) < 0.01, polygon.round(), polygon)
        pixels = np.ravel_multi_index(draw.polygon(snapped[:, 0], snapped[:, 1], shape), shape)
        regions[pixels.tobytes()] = pixels
    filled = np.zeros(shape, bool)
    for pixels in sorted(regions.values(), key=len, reverse=True):
        filled.flat[pixels] = ~filled.flat[pixels] if exclusive_or else not filled.flat[pixels].all()
    return filled


def trace_surface(mask: Image) -> tuple[np.ndarray, np.ndarray]:
    """Vertices in patient millimetres and outward triangles of a closed surface. The mask must not be empty."""
    vertices, faces, _, _ = measure.marching_cubes(np.pad(mask.voxels, 1), SURFACE_LEVEL)
    vertices_mm = mask.grid.to_patient(vertices - 1)
    signed_volume = np.linalg.det((vertices_mm - vertices_mm.mean(axis=0))[faces]).sum()
    return vertices_mm, faces if signed_volume > 0 else faces[:, ::-1]
