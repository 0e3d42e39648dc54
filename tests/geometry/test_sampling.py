import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from prostaray.geometry.sampling import Volume, sampled_rows


def random_volume(rng, slices=None):
    shape = (slices or rng.integers(2, 9), *rng.integers(5, 20, 2))
    return Volume(rng.random(shape, np.float32), rng.uniform(0.4, 4, 3), rng.uniform(-50, 50, 3))


def by_scipy(volume, points, mode):
    indices = np.moveaxis((points - volume.origin_mm) / volume.spacing_mm, -1, 0)
    return ndimage.map_coordinates(volume.values, indices, order=1, mode=mode)


@pytest.mark.parametrize("slices", [1, 2, None, None, None])
@pytest.mark.parametrize(("zero_outside", "mode"), [(False, "nearest"), (True, "grid-constant")])
def test_points_inside_and_outside_agree_with_scipy(slices, zero_outside, mode):
    rng = np.random.default_rng(slices or 7)
    volume = random_volume(rng, slices)
    points = volume.origin_mm + rng.uniform(-2, volume.shape + 1, (7, 90, 3)) * volume.spacing_mm
    np.testing.assert_allclose(volume.at(points, zero_outside=zero_outside), by_scipy(volume, points, mode), atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_frames_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    volume, frames = random_volume(rng), Rotation.random(6, rng=rng).as_matrix()
    centres = volume.origin_mm + rng.uniform(0, volume.shape, (6, 3)) * volume.spacing_mm
    offsets = rng.normal(0, 3, (50, 3))
    values = volume.on_frames(centres, frames, torch.tensor(offsets).float())
    np.testing.assert_allclose(values, by_scipy(volume, centres[:, None] + offsets @ frames, "nearest"), atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_slices_agree_with_scipy_and_are_zero_beyond_the_ends(seed):
    rng = np.random.default_rng(seed)
    volume = random_volume(rng)
    points = volume.origin_mm + rng.uniform(0, volume.shape - 1, (5, 6, 7, 3)) * volume.spacing_mm
    points[..., 0] = points[:, :1, :1, 0]
    points[0, ..., 0] = volume.origin_mm[0] - volume.spacing_mm[0]
    values = volume.on_slices(points[:, 0, 0, 0], torch.tensor(points[..., 1:]).movedim(-1, 0).float())
    np.testing.assert_allclose(values[1:], by_scipy(volume, points[1:], "nearest"), atol=1e-4)
    assert not values[0].any()


def test_resampling_and_cropping_move_nothing_in_space():
    spacing, origin = np.array([0.5, 0.3, 1.7]), np.array([4.0, -9, 2])
    ramp = (np.moveaxis(np.indices((40, 70, 30)), 0, -1) * spacing + origin) @ [1, 2, 3]
    volume = Volume(ramp.astype(np.float32), spacing, origin).resampled(np.array([1.5, 0.8, 0.8]))
    point = np.array([14.0, 1, 25])
    assert float(volume.cropped(point - 4, point + 4).at(point[None])[0]) == pytest.approx(point @ [1, 2, 3], abs=0.1)


def test_read_only_arrays_are_read_without_a_warning(recwarn):
    values = np.ones((2, 3, 3), np.float32)
    values.flags.writeable = False
    assert float(Volume(values, np.ones(3), np.zeros(3)).at(np.ones((1, 3)))[0]) == pytest.approx(1)
    assert not recwarn.list


def test_rows_of_different_volumes_match_scipy_and_are_zero_outside():
    rng = np.random.default_rng(0)
    volumes = [
        Volume(rng.random(shape, np.float32), rng.uniform(0.5, 3, 3), rng.uniform(-9, 9, 3))
        for shape in ((5, 9, 7), (1, 4, 11), (8, 6, 3))
    ]
    indices = np.array([rng.uniform(-3, own.shape + 2, (6, 7, 8, 3)) for own in volumes])
    points = np.array([own.origin_mm + at * own.spacing_mm for own, at in zip(volumes, indices, strict=True)])
    found = sampled_rows(volumes, torch.tensor(points, dtype=torch.float32).movedim(-1, 1))
    for row, own, at in zip(found, volumes, np.moveaxis(indices, -1, 1), strict=True):
        depth = at[0].clip(0, own.shape[0] - 1)
        expected = ndimage.map_coordinates(own.values, [depth, at[1], at[2]], order=1, mode="grid-constant")
        assert np.allclose(row, expected * (np.abs(at[0] - depth) <= 0.5), atol=1e-4) and expected.any()
