from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from prostaray.geometry.clicks import through_points
from prostaray.geometry.guidance import Guidance
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.mesh import unit
from prostaray.geometry.metrics import dice
from prostaray.geometry.separable import resampled_along_axes
from tests.data.images import ORIENTATIONS


def radii_mm(grid):
    points = np.moveaxis(np.indices(grid.shape), 0, -1) - (np.array(grid.shape) - 1) / 2
    return np.linalg.norm(points * grid.spacing_mm, axis=-1)


def ball(seed=0, radius_mm=20):
    rng = np.random.default_rng(seed)
    axes = Rotation.from_rotvec(rng.normal(0, 0.2, 3)).as_matrix() @ ORIENTATIONS[rng.integers(48)]
    spacing_mm = rng.permutation([rng.uniform(1, 3.5), *[rng.uniform(0.6, 1.2)] * 2])
    grid = Grid(tuple((76 / spacing_mm).astype(int)), spacing_mm, rng.uniform(-99, 99, 3), axes)
    return Image(radii_mm(grid) < radius_mm, grid), grid.to_patient((np.array(grid.shape) - 1) / 2)


def voxels_from_outline(voxels, grid, points_mm):
    faces = np.concatenate([np.argwhere(np.diff(voxels, axis=axis)) + np.eye(3)[axis] / 2 for axis in range(3)])
    return KDTree(faces).query(grid.to_index(points_mm), p=np.inf)[0]


@pytest.mark.parametrize("seed", range(8))
def test_the_surface_goes_through_every_point_in_one_piece_and_the_far_side_stays(seed):
    (mask, centre_mm), rng = ball(seed), np.random.default_rng(seed)
    turn = Rotation.random(rng=rng).as_matrix()
    directions = unit(np.array([[1, 0, 0], [1, 0.9, 0], [1, 0, -0.9]])) @ turn
    points_mm = centre_mm + directions * (20 + rng.uniform(-6, 6, (3, 1)))
    moved = through_points(mask, points_mm)
    assert voxels_from_outline(moved, mask.grid, points_mm).max() <= 1
    assert ndimage.label(moved)[1] == ndimage.label(~moved)[1] == 1
    changed_mm = mask.grid.to_patient(np.argwhere(moved != mask.voxels)) - centre_mm
    assert len(changed_mm) > 50 and (changed_mm @ turn[0] < -12).mean() < 0.02


def test_no_point_changes_nothing_and_one_moves_the_neighbouring_slices_too():
    grid = Grid((20, 80, 80), np.array([3.0, 0.8, 0.8]))
    mask = Image(radii_mm(grid) < 20, grid)
    assert np.array_equal(through_points(mask, np.zeros((0, 3))), mask.voxels)
    gained = through_points(mask, grid.to_patient(np.array([10, 39.5, 39.5 + 26 / 0.8]))) & ~mask.voxels
    assert gained[8:13].any((1, 2)).all()


def test_points_all_around_find_a_larger_ball():
    mask, centre_mm = ball(radius_mm=18)
    points_mm = centre_mm + 22 * unit(np.random.default_rng(0).normal(size=(20, 3)))
    true = radii_mm(mask.grid) < 22
    assert dice(mask.voxels, true) < 0.72 and dice(through_points(mask, points_mm), true) > 0.88


def test_the_result_does_not_depend_on_how_the_voxels_are_stored():
    mask, centre_mm = ball(1)
    point_mm, turned = centre_mm + np.array([15.2, 3.1, 19.3]), mask.reordered(ORIENTATIONS[13])
    moved = Image(through_points(turned, point_mm), turned.grid).stored_as(mask.grid)
    assert np.array_equal(moved.voxels, through_points(mask, point_mm))


def test_the_side_that_the_model_was_unsure_of_gives_way():
    grid = Grid((1, 90, 90), np.ones(3), slice_step_known=False)
    softness = np.where(np.arange(90)[:, None] < 45, 3, 0.3)
    probability = 1 / (1 + np.exp((radii_mm(grid) - 25) / softness))
    guidance, mask = Guidance.of(probability, np.ones(grid.shape) / softness), Image(probability > 0.5, grid)
    gained = through_points(mask, grid.to_patient(np.array([0, 44.5, 76.2])), guidance)[0] & ~mask.voxels[0]
    assert gained[:45].sum() > 2 * gained[45:].sum() > 0


def test_slices_without_a_known_step_each_follow_their_own_points():
    grid = Grid((3, 60, 60), np.ones(3), slice_step_known=False)
    mask = Image(np.repeat(radii_mm(replace(grid, shape=(1, 60, 60))) < 15, 3, axis=0), grid)
    moved = through_points(mask, grid.to_patient(np.array([1, 30, 50.3])))
    assert (moved != mask.voxels).any((1, 2)).tolist() == [False, True, False]
    assert moved[1, 30, 50] and not moved[1, 30, 52]


def test_three_points_start_an_empty_mask():
    mask, centre_mm = ball()
    empty = Image(np.zeros_like(mask.voxels), mask.grid)
    points_mm = centre_mm + 20 * np.array([[1, 0, 0], [-0.5, 0.866, 0], [-0.5, -0.866, 0]])
    assert not through_points(empty, points_mm[:2]).any()
    assert dice(through_points(empty, points_mm), mask.voxels) > 0.95


@pytest.mark.parametrize("zero_outside", [False, True])
def test_resampling_by_axis_matches_scipy(zero_outside):
    rng = np.random.default_rng(0)
    values, indices = rng.normal(size=(4, 5, 6)), [rng.uniform(-2, 7, size) for size in (7, 8, 9)]
    mode = "grid-constant" if zero_outside else "nearest"
    expected = ndimage.map_coordinates(values, np.meshgrid(*indices, indexing="ij"), order=1, mode=mode)
    assert np.allclose(resampled_along_axes(values, indices, zero_outside), expected, atol=1e-5)
