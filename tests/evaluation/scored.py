"""Small boxes with known scores."""

import numpy as np

from prostaray.data.cases import Case
from prostaray.evaluation.scoring import score_case
from prostaray.geometry.image import Grid, Image
from prostaray.storage.location import Location

GRID = Grid((12, 32, 32), np.array([3.0, 0.5, 0.5]))


def case(name="a", subject=None, **columns):
    return Case(name, subject or name, Location(f"/{name}.nii.gz"), columns=columns)


def box(shift=0, slices=slice(2, 11), grid=GRID):
    """Ten columns wide, so that DSC against the unshifted box is 1 - shift / 10."""
    voxels = np.zeros(grid.shape, bool)
    voxels[slices, 10:20, 10 + shift : 20 + shift] = True
    return Image(voxels, grid)


def empty(grid=GRID):
    return Image(np.zeros(grid.shape, bool), grid)


def scan(grid=GRID, seed=0):
    return Image(np.random.default_rng(seed).uniform(0, 100, grid.shape).astype(np.float32), grid)


def shifted_score(name, shift, subject=None, group="", reasons=(), **columns):
    """No shift at all, None, is a missing prediction."""
    predicted = None if shift is None else box(shift)
    return score_case(case(name, subject, **columns), box(), predicted, scan(), group=group, review_reasons=reasons)
