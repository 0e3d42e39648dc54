"""Closed contours in a slice, as (row, column) points."""

import numpy as np
from scipy import ndimage

from prostaray.geometry.mesh import unit

POINTS = 100
# Clockwise on the page, starting to the right.
_NEIGHBOURS = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))


def trace(mask: np.ndarray) -> np.ndarray:
    """The outer edge of one face-connected region, clockwise on the page: the middle of every outer pixel side."""
    padded = np.pad(mask, 1)
    row, column = (int(index) for index in np.unravel_index(padded.argmax(), padded.shape))
    start, side, points = (row, column, 6), 6, []
    while True:
        out, corner, ahead = (_NEIGHBOURS[(side + turn) % 8] for turn in range(3))
        points.append((row + out[0] / 2, column + out[1] / 2))
        if not padded[row + ahead[0], column + ahead[1]]:
            side = (side + 2) % 8
        elif padded[row + corner[0], column + corner[1]]:
            row, column, side = row + corner[0], column + corner[1], (side - 2) % 8
        else:
            row, column = row + ahead[0], column + ahead[1]
        if (row, column, side) == start:
            return np.array(points) - 1


def equally_spaced(contour: np.ndarray, count: int = POINTS, first: float = 0.0) -> np.ndarray:
    """`count` points at equal steps of arc length, beginning at the fractional vertex `first`."""
    closed = np.vstack([contour, contour[:1]])
    lengths = np.r_[0, np.linalg.norm(np.diff(closed, axis=0), axis=1).cumsum()]
    start = np.interp(first, np.arange(len(lengths)), lengths)
    along = (start + np.arange(count) * lengths[-1] / count) % lengths[-1]
    return np.stack([np.interp(along, lengths, coordinate) for coordinate in closed.T], 1)


def landmarks(mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """100 points in millimetres, clockwise from straight above the region's centre."""
    contour = ndimage.gaussian_filter1d(trace(mask), 1.5, axis=0, mode="wrap") * spacing_mm
    offsets = contour[:, 1] - np.nonzero(mask)[1].mean() * spacing_mm[1]
    crossings = np.flatnonzero((offsets <= 0) & (np.roll(offsets, -1) > 0))
    top = crossings[contour[crossings, 0].argmin()]
    return equally_spaced(contour, first=top + offsets[top] / (offsets[top] - np.roll(offsets, -1)[top]))


def normals(contour: np.ndarray) -> np.ndarray:
    """Outwards, for a contour that runs clockwise on the page."""
    tangents = np.roll(contour, -1, 0) - np.roll(contour, 1, 0)
    return unit(np.stack([-tangents[:, 1], tangents[:, 0]], 1))


def fill(contour: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres a contour, given in array indices, winds around."""
    start, end = contour, np.roll(contour, -1, 0)
    rows = np.arange(shape[0])[:, None]
    row, edge = np.nonzero((start[:, 0] <= rows) != (end[:, 0] <= rows))
    rise, run = (end - start)[edge].T
    columns = start[edge, 1] + (row - start[edge, 0]) * run / rise
    steps = np.zeros((shape[0], shape[1] + 1), np.int8)
    np.add.at(steps, (row, np.clip(np.ceil(columns), 0, shape[1]).astype(int)), np.sign(rise).astype(np.int8))
    return steps.cumsum(1, dtype=np.int8)[:, :-1] != 0
