"""Closed triangle meshes that share one sphere's topology, so that their vertices correspond."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.spatial import ConvexHull


@dataclass(frozen=True, eq=False)
class Topology:
    """Which vertices form which triangles."""

    directions: np.ndarray  # the vertices on the unit sphere
    triangles: np.ndarray  # wound so that normals point outwards

    @cached_property
    def edges(self) -> np.ndarray:
        """Each edge's two vertices."""
        return np.unique(np.sort(self.triangles[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)), axis=0)

    @cached_property
    def laplacian(self) -> sparse.csr_array:
        """L, with xᵀ L x the sum over edges of (x_i - x_j)²."""
        rows = np.repeat(np.arange(len(self.edges)), 2)
        differences = sparse.csr_array((np.tile([1.0, -1.0], len(self.edges)), (rows, self.edges.ravel())))
        return (differences.T @ differences).tocsr()

    @cached_property
    def centring(self) -> sparse.csr_array:
        """Takes vertices to triangle centres."""
        rows = np.repeat(np.arange(len(self.triangles)), 3)
        return sparse.csr_array((np.full(len(rows), 1 / 3), (rows, self.triangles.ravel())))

    def normals(self, vertices: np.ndarray) -> np.ndarray:
        """Each triangle's outward unit normal."""
        return unit(_twice_area_vectors(vertices, self.triangles))

    def smooth_normals(self, vertices: np.ndarray) -> np.ndarray:
        """Each triangle's normal, averaged over the triangles that touch it: thick slices make single ones jump."""
        return unit(self.centring @ (self.centring.T @ _twice_area_vectors(vertices, self.triangles)))

    def volume(self, vertices: np.ndarray) -> float:
        """The enclosed volume, which is negative for a mesh that is inside out."""
        return float((_twice_area_vectors(vertices, self.triangles) * vertices[self.triangles[:, 0]]).sum() / 6)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scales vectors to a length of one."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _twice_area_vectors(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    a, b, c = vertices[triangles.T]
    return np.cross(b - a, c - a)


@cache
def icosphere(subdivisions: int = 3) -> Topology:
    """20 x 4ⁿ triangles. Stored models number their triangles by this order, so it must never change."""
    if subdivisions:
        coarse = icosphere(subdivisions - 1)
        directions = np.concatenate([coarse.directions, unit(coarse.directions[coarse.edges].sum(1))])
    else:
        golden = (1 + 5**0.5) / 2
        corners = [np.roll([0, a, b * golden], turn) for turn in range(3) for a, b in product((-1, 1), repeat=2)]
        directions = unit(np.array(corners))
    triangles = np.unique(np.sort(ConvexHull(directions).simplices), axis=0)
    inward = (_twice_area_vectors(directions, triangles) * directions[triangles[:, 0]]).sum(1) < 0
    triangles[inward] = triangles[inward, ::-1]
    return Topology(directions, triangles)


def voxelise(vertices: np.ndarray, triangles: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The voxels whose centres a closed mesh, given in array indices, winds around."""
    # The shift keeps rays off edges and vertices, where a crossing would count twice.
    corners = (vertices + np.array([0, 2**0.5, 3**0.5]) * 1e-6)[triangles]
    low = np.maximum(np.ceil(corners[:, :, 1:].min(1)), 0).astype(int)
    high = np.minimum(np.floor(corners[:, :, 1:].max(1)), np.array(shape[1:]) - 1).astype(int)
    sizes = np.maximum(high - low + 1, 0)
    counts = sizes.prod(1)
    owner = np.repeat(np.arange(len(triangles)), counts)
    within = np.arange(len(owner)) - np.repeat(counts.cumsum() - counts, counts)
    rays = low[owner] + np.stack(np.divmod(within, sizes[owner, 1]), 1)

    offsets = corners[owner, :, 1:] - rays[:, None]
    after, before = np.roll(offsets, -1, 1), np.roll(offsets, 1, 1)
    areas = after[..., 0] * before[..., 1] - after[..., 1] * before[..., 0]
    hit = (areas > 0).all(1) | (areas < 0).all(1)
    mask = np.zeros(shape, bool)
    if hit.any():
        areas, rays = areas[hit], rays[hit]
        depth = (areas * corners[owner[hit], :, 0]).sum(1) / areas.sum(1)
        first = rays.min(0)
        steps = np.zeros((shape[0] + 1, *(rays.max(0) - first + 1)), np.int8)
        crossings = (np.clip(np.ceil(depth), 0, shape[0]).astype(int), *(rays - first).T)
        np.add.at(steps, crossings, -np.sign(areas[:, 0]).astype(np.int8))
        inside = steps.cumsum(0, dtype=np.int8)[:-1] > 0
        mask[:, first[0] : first[0] + inside.shape[1], first[1] : first[1] + inside.shape[2]] = inside
    return mask
