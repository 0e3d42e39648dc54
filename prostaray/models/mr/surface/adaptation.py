"""One step of mesh adaptation: a linear least-squares problem in the pose or in the vertices.

The external energy is Σ w (g · (c - x))² over triangles, with c the centre, x the boundary point found for it and g
the direction in which it may not slide.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu

from prostaray.geometry.mesh import icosphere, unit
from prostaray.geometry.sampling import Volume

GRADIENT_STEP_MM = 1.5


@dataclass(frozen=True, eq=False)
class Targets:
    """For each triangle: its boundary point, the direction in which that holds it, and its weight."""

    points: np.ndarray
    directions: np.ndarray
    weights: np.ndarray


def gradient_directions(image: Volume, points: np.ndarray, normals: np.ndarray, device: torch.device) -> np.ndarray:
    """The image gradient's direction, or the normal where the image is flat."""
    steps = np.stack([np.eye(3), -np.eye(3)]) * np.maximum(image.spacing_mm, GRADIENT_STEP_MM)
    values = image.at(points[:, None, None] + steps, device).cpu().numpy()
    gradient = (values[:, 0] - values[:, 1]) / steps[0].diagonal()
    return np.where(np.linalg.norm(gradient, axis=1, keepdims=True) > 1e-6, unit(gradient), normals)


def _homogeneous(points: np.ndarray) -> np.ndarray:
    return np.c_[points, np.ones(len(points))]


def posed(shape: np.ndarray, vertices: np.ndarray, similarity_only: bool = False) -> np.ndarray:
    """`shape` under the affine map, or the scaling and shift, that brings it closest to `vertices`."""
    if similarity_only:
        centred = shape - shape.mean(0)
        return centred * (centred * vertices).sum() / (centred**2).sum() + vertices.mean(0)
    return _homogeneous(shape) @ np.linalg.lstsq(_homogeneous(shape), vertices)[0]


def affine_step(shape: np.ndarray, vertices: np.ndarray, targets: Targets, stiffness: float) -> np.ndarray:
    """The best affine image of `shape`, held towards an undistorted one: left free, it shears and collapses."""
    basis = _homogeneous(icosphere().centring @ shape)
    rows = (basis[:, :, None] * targets.directions[:, None]).reshape(-1, 12)
    prior = np.linalg.lstsq(_homogeneous(shape), posed(shape, vertices, similarity_only=True))[0].ravel()
    penalty = np.kron(basis.T @ basis, np.eye(3)) * stiffness * targets.weights.mean() + 1e-9 * np.eye(12)
    weighted = rows.T * targets.weights
    wanted = (targets.directions * targets.points).sum(1)
    pose = np.linalg.solve(weighted @ rows + penalty, weighted @ wanted + penalty @ prior)
    return _homogeneous(shape) @ pose.reshape(4, 3)


def deformable_step(shape: np.ndarray, targets: Targets, stiffness: float, anchor: float = 1e-6) -> np.ndarray:
    """Free vertices, with the internal energy Σ ‖(v_i - v_j) - (s_i - s_j)‖² over edges and a pull towards `shape`."""
    sphere = icosphere()
    columns = (3 * sphere.triangles[:, :, None] + np.arange(3)).ravel()
    entries = np.tile(targets.directions / 3, 3).ravel()
    projection = sparse.csr_array(
        (entries, columns, np.arange(0, len(columns) + 1, 9)), (len(targets.points), shape.size)
    )
    internal = sparse.kron(stiffness * sphere.laplacian + anchor * sparse.eye_array(len(shape)), sparse.eye_array(3))
    weighted = projection.T * targets.weights
    gaps = (targets.directions * (targets.points - sphere.centring @ shape)).sum(1)
    system = splu((weighted @ projection + internal).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
    return shape + system.solve(weighted @ gaps).reshape(-1, 3)
