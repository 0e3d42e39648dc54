"""Which results are most worth a person's time: those that the model is unsure of, and that are unlike the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prostaray.geometry.image import Image
from prostaray.geometry.metrics import bounding_box

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
MOST_SPREAD = 300  # this many are chosen to differ from each other, and the rest from those


@dataclass(frozen=True)
class Candidate:
    """What the order needs of a result."""

    is_reviewed: bool
    is_flagged: bool
    uncertainty: float | None
    traits: Sequence[float]


def traits_of(scan: Image, gland: np.ndarray) -> list[float]:
    """Numbers by which scans are alike: the voxels' and the gland's size, and the grey values in and around it."""
    if not gland.any():
        return []
    box = bounding_box(gland)
    sizes_mm = [side.stop - side.start for side in box] * scan.grid.spacing_mm
    values, inside = (own[box][:, ::2, ::2] for own in (scan.voxels, gland))
    centre, deviation = values.mean(), values.std() + 1e-6
    greys = [
        np.quantile(own, QUANTILES) if own.size else [centre] * len(QUANTILES)
        for own in (values[inside], values[~inside])
    ]
    contrast = deviation / (abs(centre) + deviation)
    numbers = [*np.log(np.sort(scan.grid.spacing_mm)[1:]), *np.log(sizes_mm), contrast]
    return [round(float(number), 3) for number in (*numbers, *(np.ravel(greys) - centre) / deviation)]


def worklist_order(candidates: Sequence[Candidate]) -> list[int]:
    """Flagged ones, the other pending ones, and then the reviewed ones.

    The next is always the one with the greatest product of its uncertainty and its distance from all before it.
    """
    points, known = _standardised([one.traits for one in candidates]), [one.uncertainty for one in candidates]
    doubt = np.array([np.inf if own is None else own for own in known])
    doubt = doubt.clip(1e-6, 2 * doubt[np.isfinite(doubt)].max(initial=1e-6))
    reviewed = [index for index, one in enumerate(candidates) if one.is_reviewed]
    apart = np.full(len(points), 2.0)  # twice the usual distance
    for index in reviewed:
        apart = np.minimum(apart, _distances(points, index))
    order: list[int] = []
    for flagged in (True, False):
        left = np.flatnonzero([not one.is_reviewed and one.is_flagged == flagged for one in candidates])
        while len(left) and len(order) < MOST_SPREAD:
            order.append(int(left[(doubt * (apart + 1e-3))[left].argmax()]))
            left, apart = left[left != order[-1]], np.minimum(apart, _distances(points, order[-1]))
        order += left[np.argsort(-(doubt * (apart + 1e-3))[left], kind="stable")].tolist()
    return order + reviewed


def _standardised(traits: Sequence[Sequence[float]]) -> np.ndarray:
    """A result without traits counts as an average one."""
    width = max(map(len, traits), default=0)
    points, has_all = np.zeros((len(traits), max(width, 1))), [0 < len(own) == width for own in traits]
    if known := [own for own, is_whole in zip(traits, has_all, strict=True) if is_whole]:
        points[has_all] = (known - np.mean(known, axis=0)) / (np.std(known, axis=0) + 0.02)
    return points


def _distances(points: np.ndarray, index: int) -> np.ndarray:
    return np.sqrt(((points - points[index]) ** 2).mean(1) / 2)
