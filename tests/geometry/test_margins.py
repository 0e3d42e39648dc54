import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from prostaray.geometry.image import AXIAL_AXES, Grid, Image
from prostaray.geometry.margins import Margin, on_grid
from prostaray.geometry.metrics import dice
from prostaray.geometry.solids import Solid
from tests.data.images import ORIENTATIONS


def grid_around(centre_mm, spacing_mm, axes=AXIAL_AXES, side_mm=84):
    shape = (side_mm / np.asarray(spacing_mm)).astype(int)
    return Grid(tuple(shape), np.array(spacing_mm, float), centre_mm - axes @ (shape * spacing_mm / 2), axes)


def centres_mm(grid):
    return grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))


@pytest.mark.parametrize("seed", range(12))
def test_a_margin_around_a_ball_is_right_within_half_a_voxel_in_each_direction(seed):
    rng = np.random.default_rng(seed)
    axes = Rotation.from_rotvec(rng.normal(0, 0.3, 3)).as_matrix() @ ORIENTATIONS[rng.integers(48)]
    centre_mm, radius_mm, margin = rng.uniform(-90, 90, 3), rng.uniform(12, 22), Margin(*rng.uniform(1, 12, 6))
    grid = grid_around(
        centre_mm + rng.uniform(-2, 2, 3), rng.permutation([rng.uniform(2, 4), *rng.uniform(0.7, 1.3, 2)]), axes
    )
    offsets_mm = centres_mm(grid) - centre_mm
    grown, beyond_ml = on_grid(Solid.of(Image(np.linalg.norm(offsets_mm, axis=-1) < radius_mm, grid)), grid, margin)
    assert beyond_ml == 0

    # The true shape is convex, so it is what lies behind all of its tangent planes.
    normals = Rotation.random(1500, rng=rng).apply([1, 0, 0])
    reach_mm = radius_mm + np.linalg.norm(normals * np.where(normals > 0, *margin.reach_mm[::-1]), axis=1)
    near = ndimage.binary_dilation(grown.voxels, iterations=2) & ~ndimage.binary_erosion(grown.voxels, iterations=2)
    gaps_mm = offsets_mm[near] @ normals.T - reach_mm
    half_voxel_mm = np.abs(normals[gaps_mm.argmax(1)] @ axes) @ grid.spacing_mm / 2
    is_wrong = grown.voxels[near] != (gaps_mm.max(1) < 0)
    assert (np.abs(gaps_mm.max(1)) < half_voxel_mm)[is_wrong].all()
    assert abs(grown.voxels[near].sum() - (gaps_mm.max(1) < 0).sum()) < 0.025 * grown.voxels.sum()


def test_a_margin_of_nothing_adds_nothing_that_way_and_a_concave_side_is_grown_too():
    grid = grid_around(np.zeros(3), (2, 1, 1))
    x, y, z = np.moveaxis(centres_mm(grid), -1, 0)
    cup = (np.abs(x) < 20) & (np.abs(y) < 15) & (np.abs(z) < 9) & ~((np.abs(x) < 12) & (y > 0))
    grown = on_grid(Solid.of(Image(cup, grid)), grid, Margin(4, 4, 0, 4, 0, 0))[0].voxels
    assert (y[grown].max(), y[grown].min(), z[grown].max(), x[grown].max()) == (14, -18, 8, 23)
    assert np.abs(x[(y == 8) & (z == 0) & ~grown]).min() == 0 and np.abs(x[(y == 8) & (z == 0) & grown]).min() == 8


def test_what_leaves_the_grid_is_measured():
    grid = grid_around(np.zeros(3), (1, 1, 1), side_mm=40)
    ball = Image(np.linalg.norm(centres_mm(grid) + 0.5, axis=-1) < 15, grid)
    cap_ml = np.pi * 4**2 * (24 - 4 / 3) / 1000
    assert on_grid(Solid.of(ball), grid, Margin(*[9] * 6))[1] == pytest.approx(6 * cap_ml, rel=0.1)


def test_thick_slices_become_no_steps_and_a_hole_and_a_small_part_keep_their_size():
    thick, thin = grid_around(np.zeros(3), (4, 0.8, 0.8)), grid_around(np.full(3, 0.3), (1, 0.6, 0.6))
    ball, true = (np.linalg.norm(centres_mm(grid), axis=-1) < 21 for grid in (thick, thin))
    cut = on_grid(Solid.of(Image(ball, thick)), thin)[0].voxels
    areas = cut.sum((1, 2))
    assert dice(cut, true) > 0.985 and (np.diff(areas[24:40]) > 0).all()

    spots = np.zeros_like(ball)
    spots[10, 48:58, 48:58] = spots[3, 5:15, 5:15] = True
    cut = on_grid(Solid.of(Image(ball ^ spots, thick)), thin)[0].voxels
    hole, part = ndimage.binary_fill_holes(cut) & ~cut, cut & ~ndimage.binary_dilation(true, iterations=6)
    assert [own.sum() * 0.36 for own in (hole, part)] == pytest.approx([8 * 8 * 4] * 2, rel=0.25)
