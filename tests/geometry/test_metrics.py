import numpy as np
import pytest
from scipy import ndimage

from prostaray.geometry import metrics


def blob(rng, shape):
    return ndimage.gaussian_filter(rng.normal(size=shape), 2) > 0.02


def ball(radius_mm, spacing_mm, half_mm=24):
    axes = np.meshgrid(*(np.arange(-half_mm, half_mm + step, step) for step in spacing_mm), indexing="ij", sparse=True)
    return sum(axis**2 for axis in axes) <= radius_mm**2


@pytest.mark.parametrize("seed", range(8))
def test_agrees_with_medpy_on_anisotropic_grids(seed):
    binary = pytest.importorskip("medpy.metric.binary")
    rng = np.random.default_rng(seed)
    shape = (9, 30, 26)[seed % 2 :]
    spacing = rng.uniform(0.3, 4, len(shape))
    reference, predicted = blob(rng, shape), blob(rng, shape)
    distances = metrics.surface_distances(reference, predicted, spacing)
    directed = getattr(binary, "__surface_distances")
    directions = directed(reference, predicted, spacing), directed(predicted, reference, spacing)

    assert metrics.dice(reference, predicted) == pytest.approx(binary.dc(predicted, reference))
    assert metrics.hausdorff_mm(reference, predicted, spacing) == pytest.approx(
        binary.hd(predicted, reference, spacing)
    )
    assert distances.abd_mm == pytest.approx(binary.assd(predicted, reference, spacing))
    assert distances.hd95_mm == pytest.approx(max(np.percentile(each, 95) for each in directions))
    assert distances.surface_dice() == pytest.approx((np.concatenate(directions) <= 2).mean())
    rvd = metrics.relative_volume_difference(reference, predicted)
    assert rvd == pytest.approx(100 * binary.ravd(predicted, reference))


@pytest.mark.parametrize("axis", range(3))
def test_a_shift_is_measured_in_its_own_axis_spacing(axis):
    spacing = (3.0, 0.5, 0.8)
    cube = np.zeros((16, 16, 16), bool)
    cube[4:10, 4:10, 4:10] = True
    moved = np.roll(cube, 2, axis)
    assert metrics.hausdorff_mm(cube, moved, spacing) == pytest.approx(2 * spacing[axis])
    assert metrics.dice(cube, moved) == pytest.approx(2 / 3)


def test_concentric_balls_lie_their_radii_apart():
    spacing = (1.0, 0.5, 0.6)
    distances = metrics.surface_distances(ball(15, spacing), ball(20, spacing), spacing)
    assert distances.abd_mm == pytest.approx(5, abs=0.3)
    assert distances.hd_mm == pytest.approx(5, abs=0.8)
    assert (distances.surface_dice(2), distances.surface_dice(6)) == (0, 1)


def test_hd95_is_the_larger_direction_not_the_pooled_percentile():
    reference = np.zeros((30, 120), bool)
    reference[0, :100] = True
    predicted = reference.copy()
    predicted[20, :8] = True
    distances = metrics.surface_distances(reference, predicted, (1, 1))
    assert np.percentile(distances.pooled_mm, 95) == 0
    assert distances.hd95_mm == 20


def test_an_empty_mask_is_a_diagonal_away_and_two_agree():
    nothing, something = np.zeros((30, 20), bool), np.ones((30, 20), bool)
    for pair in ((nothing, something), (something, nothing)):
        distances = metrics.surface_distances(*pair, (1, 2))
        assert (metrics.dice(*pair), distances.abd_mm, distances.hd95_mm, distances.hd_mm) == (0, 50, 50, 50)
    assert (metrics.dice(nothing, nothing), metrics.hausdorff_mm(nothing, nothing, (1, 2))) == (1, 0)


def test_one_slice_is_measured_as_2d_whatever_its_step():
    rng = np.random.default_rng(0)
    a, b = blob(rng, (30, 30)), blob(rng, (30, 30))
    flat = metrics.surface_distances(a, b, (0.4, 0.7))
    assert metrics.surface_distances(a[None], b[None], (99, 0.4, 0.7)).abd_mm == flat.abd_mm
    assert metrics.diagonal_mm((1, 3, 4), (99, 1, 1)) == 5


def test_spacing_rounded_to_float32_stays_within_the_tolerance():
    a, b = np.zeros((2, 1, 8), bool)
    a[0, 0] = b[0, 5] = True
    assert metrics.surface_distances(a, b, np.float32([1, 0.4])).surface_dice(2) == 1


def test_masks_of_different_shapes_are_not_broadcast():
    with pytest.raises(ValueError, match="one shape"):
        metrics.dice(np.ones((1, 4, 4), bool), np.ones((3, 4, 4), bool))
