"""What a click or a brush stroke makes of a case's masks."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from prostaray.data.structures import MAIN
from prostaray.errors import InputError
from prostaray.geometry.clicks import through_points
from prostaray.geometry.guidance import Guidance
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.mesh import unit
from prostaray.geometry.metrics import bounding_box
from prostaray.geometry.parts import tiling
from prostaray.jobs.correct import MOST_POINTS
from prostaray.models.specification import Structure
from prostaray.runs.results.saved import Saved

REPLACED_MM = 3.0  # a click takes the place of an earlier one this near, or on the same ray from the centre
SAME_RAY_COSINE = np.cos(np.radians(4))
RELEASED_MM = 6.0  # what was painted stays as it is, except this near to a later click


def clicks_of(saved: Saved) -> np.ndarray:
    """The LPS points that the gland's surface goes through."""
    return saved.working.get("clicks", np.zeros((0, 3)))


def clicked(saved: Saved, structures: Sequence[Structure], point_mm: np.ndarray, guidance: Guidance | None) -> Saved:
    """Moves the gland through the point. All clicks are solved together, from the mask that they started on."""
    grid = saved.masks[MAIN].grid
    start, held = saved.working.get("start", saved.masks[MAIN].voxels), _held(saved)
    clicks = clicks_of(saved)
    clicks = np.vstack([clicks[~_replaced(clicks, point_mm, Image(start, grid))], point_mm])[-MOST_POINTS:]
    if held.any():
        painted = np.argwhere(held)
        held[tuple(painted[np.linalg.norm(grid.to_patient(painted) - point_mm, axis=1) < RELEASED_MM].T)] = False
    gland = through_points(Image(start, grid), clicks, guidance)
    gland[held] = start[held]
    masks = _with_gland(_voxels(saved), gland, structures, grid)
    return _saved(masks, grid, {"start": start, "held": held, "clicks": clicks})


def painted(saved: Saved, structures: Sequence[Structure], name: str, stroke: np.ndarray, erase: bool) -> Saved:
    """Adds the stroke's voxels to a structure, or takes them from it. The others give way, or follow."""
    if name not in saved.masks:
        raise InputError(f"This case has no structure '{name}'.")
    grid, before = saved.masks[MAIN].grid, _voxels(saved)
    masks = before | {name: before[name] & ~stroke if erase else before[name] | stroke}
    own, zones = next((one for one in structures if one.name == name), None), _zones(structures)
    if own and not erase:
        masks |= {other: masks[other] & ~stroke for other in {*own.disjoint_from, *zones * (name in zones)} - {name}}
        masks[MAIN] = masks[MAIN] | stroke if own.relation != "beyond" else masks[MAIN]
    elif name in zones:
        others = [zone for zone in zones if zone != name]
        for zone, tile in zip(
            others, tiling(masks[MAIN], [masks[zone] for zone in others], grid.spacing_mm), strict=True
        ):
            masks[zone] = masks[zone] | (tile & stroke & before[name])
        masks[others[0]] = masks[others[0]] | (
            stroke & before[name] & ~np.any([masks[zone] for zone in others], axis=0)
        )
    gland, working = masks[MAIN], dict(saved.working)
    if name == MAIN or (gland != before[MAIN]).any():
        masks, clicks = _with_gland(masks, gland, structures, grid), clicks_of(saved)
        nearest = np.rint(grid.to_index(clicks)).astype(int).clip(0, np.subtract(grid.shape, 1))
        working = {"start": gland, "held": _held(saved) | stroke, "clicks": clicks[~stroke[tuple(nearest.T)]]}
    return _saved(masks, grid, {key: working[key] for key in ("start", "held", "clicks") if key in working})


def stroke_voxels(grid: Grid, points_mm: np.ndarray, normal: np.ndarray, radius_mm: float) -> np.ndarray:
    """The voxels of one slice that a round brush covers along a path, and at least those under its centre."""
    axis, indices = int(np.abs(normal @ grid.axes).argmax()), grid.to_index(points_mm)
    indices[:, axis] = np.clip(np.rint(indices[0, axis]), 0, grid.shape[axis] - 1)
    indices = indices.clip(-np.array(grid.shape), 2 * np.array(grid.shape))
    steps = [np.linspace(a, b, int(2 * np.abs(b - a).max()) + 2) for a, b in pairwise(indices)]
    path, reach = np.vstack([indices, *steps]), radius_mm / grid.spacing_mm * (np.arange(3) != axis)
    low, high = (np.rint(ends).astype(int) for ends in (path.min(0) - reach, path.max(0) + reach))
    box = tuple(map(slice, low.clip(0, grid.shape), (high + 1).clip(0, grid.shape)))
    stroke, places_mm = np.zeros(grid.shape, bool), np.moveaxis(np.mgrid[box], 0, -1) * grid.spacing_mm
    stroke[box] = KDTree(path * grid.spacing_mm).query(places_mm, distance_upper_bound=radius_mm)[0] <= radius_mm
    under = np.rint(path).astype(int)
    stroke[tuple(under[((under >= 0) & (under < grid.shape)).all(1)].T)] = True
    return stroke


def _voxels(saved: Saved) -> dict[str, np.ndarray]:
    return {name: mask.voxels for name, mask in saved.masks.items()}


def _held(saved: Saved) -> np.ndarray:
    return saved.working["held"].copy() if "held" in saved.working else np.zeros_like(saved.masks[MAIN].voxels)


def _saved(masks: Mapping[str, np.ndarray], grid: Grid, working: Mapping[str, np.ndarray]) -> Saved:
    return Saved({name: Image(voxels, grid) for name, voxels in masks.items()}, working)


def _zones(structures: Sequence[Structure]) -> list[str]:
    return [own.name for own in structures if own.relation == "divides"]


def _replaced(clicks_mm: np.ndarray, point_mm: np.ndarray, start: Image) -> np.ndarray:
    """The earlier clicks that this one overrules. Slices without a known step each have their own."""
    grid = start.grid
    is_near = np.linalg.norm(clicks_mm - point_mm, axis=1) < REPLACED_MM
    if len(clicks_mm) and start.voxels.any():
        centre_mm = grid.to_patient(
            np.mean([(side.start, side.stop - 1) for side in bounding_box(start.voxels)], axis=1)
        )
        is_near |= unit(clicks_mm - centre_mm) @ unit(point_mm - centre_mm) > SAME_RAY_COSINE
    return is_near & (grid.slice_step_known | (np.abs(grid.to_index(clicks_mm) - grid.to_index(point_mm))[:, 0] < 0.5))


def _with_gland(
    masks: dict[str, np.ndarray], gland: np.ndarray, structures: Sequence[Structure], grid: Grid
) -> dict[str, np.ndarray]:
    """Zones tile the new gland, what lies inside it is cut to it, and what never overlaps it gives way."""
    zones = _zones(structures)
    tiles = tiling(gland, [masks[zone] for zone in zones], grid.spacing_mm) if zones else []
    if zones and not np.any(tiles):  # nothing says yet where they meet
        tiles[-1] = gland
    inside = {own.name: masks[own.name] & gland for own in structures if own.relation == "inside"}
    beside = {own.name: masks[own.name] & ~gland for own in structures if MAIN in own.disjoint_from}
    tiled = dict(zip(zones, tiles, strict=True))
    for own in structures:
        for zone in {*zones} & {*own.disjoint_from} if own.name not in zones else ():
            tiled[zone] = tiled[zone] & ~(masks | inside | beside)[own.name]
    return masks | {MAIN: gland} | tiled | inside | beside
