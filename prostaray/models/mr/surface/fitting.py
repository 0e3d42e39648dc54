"""A gland's surface, from a mask or a probability map."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve

from prostaray.geometry.mesh import icosphere, unit
from prostaray.geometry.sampling import CPU, Volume
from prostaray.models.mr.extent import Extent

RAY_STEPS, RAY_LENGTH = 96, 1.8
SURFACE_SMOOTHING = 0.05


def fit_surface(occupancy: Volume, extent: Extent) -> np.ndarray:
    """Vertex i lies where the sphere's ray i, stretched to the gland's proportions, leaves the gland."""
    sphere = icosphere()
    rays = sphere.directions * extent.radii_mm
    along = (np.arange(RAY_STEPS) + 0.5) * RAY_LENGTH / RAY_STEPS
    points = extent.centre_mm + rays[:, None] * along[:, None]
    # Steepening the edge puts the surface at the half level, wherever the slices blur it.
    inside = ((occupancy.at(points, zero_outside=True).numpy() - 0.5) * 4 + 0.5).clip(0, 1)
    lengths = np.maximum(inside.mean(1) * RAY_LENGTH, 0.05).astype(np.float64)
    lengths = spsolve(sparse.eye_array(len(rays), format="csr") + SURFACE_SMOOTHING * sphere.laplacian, lengths)
    return extent.centre_mm + rays * lengths[:, None]


def intensity_around(image: Volume, vertices: np.ndarray, device: torch.device = CPU) -> tuple[float, float]:
    """Mean and deviation in and just around a surface: whole-image statistics follow the coil and field of view."""
    centre = vertices.mean(0)
    points = centre + (vertices - centre)[:, None] * np.linspace(0.3, 1.2, 8)[:, None]
    deviation, mean = torch.std_mean(image.at(points, device))
    return float(mean), float(deviation) + 1e-6


def frames_along(normals: np.ndarray) -> np.ndarray:
    """(n, 3, 3) with rows: the normal, a tangent within the slice, and the other tangent."""
    within_slice = unit(np.cross(normals, [1.0, 0.03, 0.0]))
    return np.stack([normals, within_slice, np.cross(normals, within_slice)], 1)
