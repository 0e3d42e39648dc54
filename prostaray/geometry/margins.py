"""Margins in patient directions, as true distances from a solid's surface."""

from dataclasses import astuple, dataclass

import numpy as np
from scipy.spatial import KDTree

from prostaray.geometry.image import Grid, Image
from prostaray.geometry.solids import LATTICE_MM, Solid, corners_of

BLOCK_MM = 4.0
# The surface is known at points, so a margin of nothing must still reach from one to the next.
LEAST_MM = LATTICE_MM / 2


@dataclass(frozen=True)
class Margin:
    """Millimetres in each direction. Between two directions it follows their ellipse, as in a planning system."""

    right: float = 0
    anterior: float = 0
    inferior: float = 0
    left: float = 0
    posterior: float = 0
    superior: float = 0

    @property
    def reach_mm(self) -> np.ndarray:
        """Against the LPS axes, and along them: (2, 3)."""
        return np.reshape(astuple(self), (2, 3)).astype(float)


def on_grid(solid: Solid, grid: Grid, margin: Margin = Margin()) -> tuple[Image, float]:
    """The voxels whose centres lie in the solid or within its margin, and the millilitres that lie beyond the grid."""
    surface_mm, (against, along) = solid.surface_mm(), margin.reach_mm
    voxels = np.zeros(grid.shape, bool)
    if not len(surface_mm):
        return Image(voxels, grid), 0.0
    ends = grid.to_index(corners_of(surface_mm.min(0) - against, surface_mm.max(0) + along))
    low, high = np.floor(ends.min(0)).astype(int), np.ceil(ends.max(0)).astype(int) + 1
    tree, beyond = KDTree(surface_mm), 0
    in_slice = np.moveaxis(np.mgrid[0:1, low[1] : high[1], low[2] : high[2]], 0, -1).reshape(-1, 3)
    for index in range(low[0], high[0]):
        indices = np.add(in_slice, (index, 0, 0))
        points_mm = grid.to_patient(indices)
        is_inside = solid.holds(points_mm)
        if margin.reach_mm.any():
            is_inside[~is_inside] = _within(points_mm[~is_inside], tree, margin)
        is_seen = ((indices >= 0) & (indices < grid.shape)).all(1)
        voxels[tuple(indices[is_inside & is_seen].T)] = True
        beyond += int(np.count_nonzero(is_inside & ~is_seen))
    return Image(voxels, grid), float(beyond * grid.spacing_mm.prod() / 1000)


def _within(points_mm: np.ndarray, surface: KDTree, margin: Margin) -> np.ndarray:
    """Most points are settled by their plain distance. The rest are held against all of the surface near them."""
    reach_mm = np.maximum(margin.reach_mm, LEAST_MM)
    distances_mm = surface.query(points_mm, distance_upper_bound=reach_mm.max())[0]
    is_within = distances_mm <= reach_mm.min()
    unsettled = np.flatnonzero(~is_within & (distances_mm <= reach_mm.max()))
    blocks, block_of = np.unique(points_mm[unsettled] // BLOCK_MM, axis=0, return_inverse=True)
    against, along = (1 / reach_mm).astype(np.float32)
    for number, centre_mm in enumerate((blocks + 0.5) * BLOCK_MM):
        own = unsettled[block_of == number]
        near_mm = surface.data[surface.query_ball_point(centre_mm, reach_mm.max() + BLOCK_MM, return_sorted=False)]
        squares = np.zeros((len(own), len(near_mm)), np.float32)
        for axis in range(3):
            offsets = np.subtract.outer(points_mm[own, axis], near_mm[:, axis], dtype=np.float32)
            squares += np.maximum(offsets * along[axis], offsets * -against[axis]) ** 2
        is_within[own] = squares.min(1) <= 1
    return is_within
