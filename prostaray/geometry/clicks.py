"""Move a mask's surface through points on the true outline.

The mask is where a level function is negative. The error of that function is taken as a Gaussian process, which the
points pin down. It is expected to be large where the model was unsure, and at the base and apex.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from prostaray.geometry.guidance import MOST_LOG_ODDS, USUAL_CERTAINTY, Guidance, log_odds
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.mesh import unit
from prostaray.geometry.metrics import bounding_box
from prostaray.geometry.separable import resampled_along_axes


@dataclass(frozen=True)
class ErrorKind:
    """One part of the process: a Matérn kernel, whose size varies over the gland."""

    reach_mm: tuple[float, float]  # across the slices and within them, in a gland of USUAL_RADIUS_MM
    along_rays: float  # 1 moves all points of a ray from the centre alike
    poles_apart: float  # how far the base and the apex count as being from the gland's sides
    # The logarithm of its size: a constant, and weights for the direction to the head, its square, the distance outside
    # the mask, the network's confidence and the logarithm of the boundary's uncertainty.
    log_size: tuple[float, float, float, float, float, float]


# Fitted to simulated clicks on folds 0 and 1 of PROMISE12. Readers draw slice by slice, and so err in one slice alone.
ERROR_KINDS = (
    ErrorKind((1.5, 10.0), 0.65, 0.75, (-0.1, 0.2, 0.7, 0.2, -1.15, 0.25)),  # one slice
    ErrorKind((9.0, 20.0), 1.2, 0.6, (-1.1, 0.2, 0.8, -0.3, -0.6, 0.55)),  # one end or side of the gland
    ErrorKind((8.0, 6.0), 0.9, 0.0, (0.3, -0.5, -2.25, 0.3, -1.05, 0.0)),  # a bulge along several slices
)
USUAL_RADIUS_MM, REACH_EXPONENT, USUAL_ERROR_MM, FAR_MM = 22.0, 0.7, 20.0, 8.0
LATTICE_MM, SMOOTHING_MM, MARGIN_MM = 1.0, 2.0, 10.0
MM_A_LOG_ODDS = 0.15  # the surface gives way less where the network is confident
LEAST_LEVEL_MM, NOISE_MM = 0.15, 0.1
POINTS_FOR_A_START = 3


def through_points(mask: Image, points_mm: np.ndarray, guidance: Guidance | None = None) -> np.ndarray:
    """The mask's voxels, with its surface moved through these LPS points, which lie in the image.

    Without a known step between slices, each slice follows its own points. An empty mask needs three for a start.
    """
    maps = {"odds": guidance.odds, "certainty": guidance.certainty} if guidance else {}
    grid, indices = mask.grid, mask.grid.to_index(np.reshape(points_mm, (-1, 3)))
    if grid.slice_step_known:
        upright = Image(mask.voxels, grid, maps).reordered()
        moved = _moved(upright, upright.grid.to_index(grid.to_patient(indices)))
        return Image(moved, upright.grid).stored_as(grid).voxels
    voxels, places = mask.voxels.copy(), np.rint(indices[:, 0]).astype(int)
    for index in np.unique(places):
        layers = {name: values[index, None] for name, values in maps.items()}
        one = Image(voxels[index, None], replace(grid, shape=(1, *grid.shape[1:])), layers)
        voxels[index] = _moved(one, indices[places == index] * [0, 1, 1])[0]
    return voxels


def _moved(mask: Image, indices: np.ndarray) -> np.ndarray:
    spacing_mm = mask.grid.spacing_mm
    voxels = mask.voxels.copy() if mask.voxels.any() else _ball_through(indices, mask.grid)
    if not (len(indices) and voxels.any()):
        return voxels
    ends = np.vstack([np.transpose([(side.start, side.stop - 1) for side in bounding_box(voxels)]), indices])
    low = np.maximum(np.floor(ends.min(0) - MARGIN_MM / spacing_mm), 0).astype(int)
    box = tuple(map(slice, low, np.ceil(ends.max(0) + MARGIN_MM / spacing_mm).astype(int) + 1))
    layers = {name: values[box] for name, values in mask.layers.items()}
    voxels[box] = _moved_in_box(voxels[box], spacing_mm, indices - low, layers)
    return voxels


def _ball_through(indices: np.ndarray, grid: Grid) -> np.ndarray:
    if len(indices) < POINTS_FOR_A_START:
        return np.zeros(grid.shape, bool)
    radius_mm = np.linalg.norm((indices - indices.mean(0)) * grid.spacing_mm, axis=1).mean()
    axes = zip(np.indices(grid.shape, sparse=True), indices.mean(0), grid.spacing_mm, strict=True)
    return np.asarray(sum(((own - centre) * step) ** 2 for own, centre, step in axes) < radius_mm**2)


def _moved_in_box(
    inside: np.ndarray, spacing_mm: np.ndarray, indices: np.ndarray, maps: dict[str, np.ndarray]
) -> np.ndarray:
    """The process is smooth, and so is worked out on a lattice of about a millimetre."""
    strides = np.maximum(np.rint(LATTICE_MM / spacing_mm), 1).astype(int)
    if not inside[tuple(slice(None, None, step) for step in strides)].any():
        strides = np.ones(3, int)
    lattice, step_mm = tuple(slice(None, None, step) for step in strides), strides * spacing_mm
    fine = [np.arange(size) / step for size, step in zip(inside.shape, strides, strict=True)]

    distance_mm, doubt = _distance_and_doubt(inside[lattice], step_mm, maps["certainty"][lattice] if maps else None)
    sign = np.where(inside, np.float32(-1), np.float32(1))
    level = sign * np.maximum(sign * resampled_along_axes(distance_mm, fine), LEAST_LEVEL_MM)
    distance_mm, odds = level[lattice], log_odds(maps["odds"]) if maps else -level.clip(-MOST_LOG_ODDS, MOST_LOG_ODDS)
    level = level + sign * MM_A_LOG_ODDS * np.maximum(-sign * odds, 0)

    places_mm = np.moveaxis(np.indices(distance_mm.shape, np.float32), 0, -1) * step_mm.astype(np.float32)
    gland = _Gland(places_mm[inside[lattice]], step_mm, np.array(inside.shape) > 1)
    fields = np.stack([distance_mm, np.abs(odds[lattice]) / MOST_LOG_ODDS, doubt], -1)
    at_points = np.transpose([_at(fields[..., index], indices / strides) for index in range(3)])
    wanted = _levels_of(indices, gland.rays(indices * spacing_mm), spacing_mm) - _at(level, indices)
    # An error far beyond the usual is also wider.
    scale = gland.scale * max(1, np.abs(at_points[:, 0]).max() / USUAL_ERROR_MM / gland.scale)

    points = gland.described(indices * spacing_mm, at_points, scale)
    weights = np.linalg.solve(_covariance(points, points) + NOISE_MM**2 * np.eye(len(indices)), wanted)
    band, change = np.abs(distance_mm) < np.abs(wanted).max() + MARGIN_MM, np.zeros(distance_mm.shape, np.float32)
    change[band] = _covariance(gland.described(places_mm[band], fields[band], scale), points) @ weights
    return _without_strays(level + resampled_along_axes(change, fine) < 0, inside, indices)


def _distance_and_doubt(
    inside: np.ndarray, step_mm: np.ndarray, certainty: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The signed distance to the surface, and the logarithm of the uncertainty at its nearest point."""
    outward, nearest_in = ndimage.distance_transform_edt(~inside, step_mm, return_indices=True)
    inward, nearest_out = ndimage.distance_transform_edt(inside, step_mm, return_indices=True)
    distance_mm = ndimage.gaussian_filter((outward - inward).astype(np.float32), SMOOTHING_MM / step_mm)
    if certainty is None:
        return distance_mm, np.zeros_like(distance_mm)
    relative = certainty[tuple(np.where(inside, nearest_out, nearest_in))].astype(np.float32) / USUAL_CERTAINTY
    return distance_mm, ndimage.gaussian_filter(-np.log(relative.clip(0.3, 3)), LATTICE_MM / step_mm)


def _at(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(values, indices.T, order=1, mode="nearest")


def _levels_of(indices: np.ndarray, rays: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """A point belongs to the mask. One at a voxel's very centre stands for the voxel, up to its far side."""
    is_a_voxel = (np.abs(indices - np.rint(indices)) < 1e-3).all(1)
    return -LEAST_LEVEL_MM - is_a_voxel * np.linalg.norm(rays * spacing_mm, axis=1) / 2


Described = list[tuple[np.ndarray, np.ndarray]]  # for each kind of error: the points' coordinates, and its size there


class _Gland:
    """The centre and the proportions of a mask."""

    def __init__(self, inside_mm: np.ndarray, step_mm: np.ndarray, is_spatial: np.ndarray) -> None:
        self.centre_mm = inside_mm.mean(0, dtype=float)
        self.radii_mm = np.sqrt(5 * (inside_mm.var(0, dtype=float) + step_mm**2 / 12))
        self.scale = float(np.exp(np.log(self.radii_mm[is_spatial] / USUAL_RADIUS_MM).mean() * REACH_EXPONENT))

    def rays(self, points_mm: np.ndarray) -> np.ndarray:
        return unit((points_mm - self.centre_mm) / self.radii_mm)

    def described(self, points_mm: np.ndarray, fields: np.ndarray, scale: float) -> Described:
        rays, (distance_mm, confidence, doubt) = self.rays(points_mm), fields.T
        up, depth = rays[:, 0], (distance_mm / FAR_MM).clip(-1, 1)
        terms = np.stack([np.ones_like(up), up, up**2, depth, confidence, doubt], 1)
        described = []
        for kind in ERROR_KINDS:
            feet_mm = points_mm - self.centre_mm - kind.along_rays * distance_mm[:, None] * rays
            coordinates = np.c_[feet_mm / (scale * np.repeat(kind.reach_mm, (1, 2))), kind.poles_apart * up]
            described.append((coordinates.astype(np.float32), np.exp(terms @ kind.log_size).astype(np.float32)))
        return described


def _covariance(first: Described, second: Described) -> np.ndarray:
    total = np.zeros((len(first[0][1]), len(second[0][1])), np.float32)
    for (one, its_size), (other, other_size) in zip(first, second, strict=True):
        squares = np.einsum("ij,ij->i", one, one)[:, None] + (other**2).sum(1) - 2 * one @ other.T
        apart = np.sqrt(3 * np.maximum(squares, 0))
        total += (1 + apart) * np.exp(-apart) * its_size[:, None] * other_size
    return total


def _without_strays(moved: np.ndarray, before: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Removes the new islands and holes that no point lies at."""
    at_points = np.zeros_like(before)
    for low in np.floor(indices).astype(int):
        at_points[tuple(slice(max(start, 0), start + 2) for start in low)] = True
    for value in (True, False):
        parts, count = ndimage.label(moved == value)
        if count > 1:
            is_kept = np.bincount(parts[(before == value) | at_points], minlength=count + 1) > 0
            moved[(parts > 0) & ~is_kept[parts]] = not value
    return moved
