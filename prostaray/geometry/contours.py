"""Closed contours in a slice, as (row, column) points."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from prostaray.geometry.mesh import unit
from prostaray.geometry.metrics import bounding_box

POINTS, CUT_ROWS = 100, 0.25
NUDGE = 1e-6 * np.array([[1, 2**0.5], [-1, -(2**0.5)], [2**0.5, -1], [-(2**0.5), 1]])


def trace(mask: np.ndarray) -> list[np.ndarray]:
    """The outlines of a 2D mask, through the middle of its pixels' sides. They run clockwise, and around holes not."""
    from skimage import measure  # here, so that the networks need only torch, numpy and scipy

    corner = np.array([side.start for side in bounding_box(mask)]) - 1 if mask.any() else 0
    padded = np.pad(mask[bounding_box(mask)] if mask.any() else mask, 1)
    return [closed[:-1] + corner for closed in measure.find_contours(padded, 0.5, positive_orientation="low")]


def with_keyholes(outlines: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The outlines from `trace`, with each hole joined to the one around it by a cut of no width.

    A cut runs to the left from the hole's leftmost side, between two rows of pixels, so that it meets no centre.
    """

    def is_hole(points: np.ndarray) -> bool:
        return bool(points[:, 1] @ np.roll(points[:, 0], -1) < points[:, 0] @ np.roll(points[:, 1], -1))

    def opened(points: np.ndarray, index: int) -> np.ndarray:
        """From just below this point on a pixel's side, all around, and back to there."""
        step = 1 if points[(index + 1) % len(points), 0] > points[index, 0] else -1
        along = points[(index + step) % len(points)] - points[index]
        start = points[index] + along * CUT_ROWS / along[0]
        return np.vstack([start, np.roll(points, -index - (step > 0), axis=0), start])

    joined = [points for points in outlines if not is_hole(points)]
    for hole in sorted(filter(is_hole, outlines), key=lambda points: points[:, 1].min()):
        row, column = hole[first := int(hole[:, 1].argmin())]
        _, place, index = max(
            (points[index, 1], place, index)
            for place, points in enumerate(joined)
            for index in np.flatnonzero((points[:, 0] == row) & (points[:, 1] < column))
        )
        joined[place] = np.vstack([opened(joined[place], int(index)), opened(hole, first)])
    return joined


def equally_spaced(contour: np.ndarray, count: int = POINTS, first: float = 0.0) -> np.ndarray:
    """`count` points at equal steps of arc length, beginning at the fractional vertex `first`."""
    closed = np.vstack([contour, contour[:1]])
    lengths = np.r_[0, np.linalg.norm(np.diff(closed, axis=0), axis=1).cumsum()]
    start = np.interp(first, np.arange(len(lengths)), lengths)
    along = (start + np.arange(count) * lengths[-1] / count) % lengths[-1]
    return np.stack([np.interp(along, lengths, coordinate) for coordinate in closed.T], 1)


def landmarks(mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """100 points in millimetres, clockwise from straight above the region's centre."""
    contour = ndimage.gaussian_filter1d(max(trace(mask), key=len), 1.5, axis=0, mode="wrap") * spacing_mm
    offsets = contour[:, 1] - np.nonzero(mask)[1].mean() * spacing_mm[1]
    crossings = np.flatnonzero((offsets <= 0) & (np.roll(offsets, -1) > 0))
    top = crossings[contour[crossings, 0].argmin()]
    return equally_spaced(contour, first=top + offsets[top] / (offsets[top] - np.roll(offsets, -1)[top]))


def normals(contour: np.ndarray) -> np.ndarray:
    """Outwards, for a contour that runs clockwise on the page."""
    tangents = np.roll(contour, -1, 0) - np.roll(contour, 1, 0)
    return unit(np.stack([-tangents[:, 1], tangents[:, 0]], 1))


def winding_numbers(contour: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """How often a contour, given in array indices, winds around each pixel's centre."""
    start, end = contour, np.roll(contour, -1, 0)
    rows = np.arange(shape[0])[:, None]
    row, edge = np.nonzero((start[:, 0] <= rows) != (end[:, 0] <= rows))
    rise, run = (end - start)[edge].T
    columns = start[edge, 1] + (row - start[edge, 0]) * run / rise
    steps = np.zeros((shape[0], shape[1] + 1), np.int8)
    np.add.at(steps, (row, np.clip(np.ceil(columns), 0, shape[1]).astype(int)), np.sign(rise).astype(np.int8))
    return steps.cumsum(1, dtype=np.int8)[:, :-1]


def fill(contour: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie inside a contour."""
    return winding_numbers(contour, shape) != 0


def fill_drawn(polygons: Sequence[np.ndarray], shape: tuple[int, ...], exclusive_or: bool = False) -> np.ndarray:
    """The pixels whose centres lie inside or on polygons that another program drew.

    A polygon inside another is a hole, and one that repeats another is passed over. Polygons that cross are joined,
    unless they are to be combined by `exclusive_or`.
    """
    regions = {}
    for polygon in polygons:
        # Some programs trace through the centres of the outermost pixels; rounding must not lose those.
        snapped = np.where(np.abs(polygon - polygon.round()) < 0.01, polygon.round(), polygon)
        inside = np.any([winding_numbers(snapped + nudge, shape) % 2 for nudge in NUDGE], axis=0)
        on_centres = snapped[((snapped % 1 == 0) & (snapped >= 0) & (snapped < shape)).all(axis=1)]
        inside[tuple(on_centres.astype(int).T)] = True
        regions[np.packbits(inside).tobytes()] = inside
    filled = np.zeros(shape, bool)
    for inside in sorted(regions.values(), key=np.count_nonzero, reverse=True):
        filled[inside] = ~filled[inside] if exclusive_or else not filled[inside].all()
    return filled
