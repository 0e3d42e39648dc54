import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import polygon2mask
from skimage.measure import grid_points_in_poly

from prostaray.geometry.components import heaviest_component, mean_pairwise_dice
from prostaray.geometry.contours import fill, fill_drawn, landmarks, normals, trace, with_keyholes


@pytest.mark.parametrize("seed", range(10))
def test_filling_a_traced_region_gives_it_back(seed):
    blobs = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(30, 40)), 1.5) > 0.02
    region = ndimage.binary_fill_holes(heaviest_component(blobs), np.ones((3, 3)))
    np.testing.assert_array_equal(fill(*trace(region), region.shape), region)


@pytest.mark.parametrize("seed", range(5))
def test_filling_agrees_with_scikit_image_also_beyond_the_image(seed):
    rng, angles = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 20, endpoint=False)
    contour = rng.uniform(0, 30, 2) + rng.uniform(5, 20, (20, 1)) * np.c_[np.sin(angles), np.cos(angles)]
    np.testing.assert_array_equal(fill(contour, (30, 35)), polygon2mask((30, 35), contour))


def test_landmarks_of_a_disc_are_even_clockwise_from_the_top_and_in_millimetres():
    spacing, centre = np.array([0.2, 0.5]), np.array([25.0, 30.0])
    disc = np.linalg.norm(np.moveaxis(np.indices((250, 120)), 0, -1) * spacing - centre, axis=-1) < 20
    angles = np.arange(100) * 2 * np.pi / 100
    outwards = np.c_[-np.cos(angles), np.sin(angles)]
    points = landmarks(disc, spacing)
    np.testing.assert_allclose(points, centre + 20 * outwards, atol=0.35)
    assert (normals(points) * outwards).sum(1).min() > 0.98


def test_agreement_is_the_mean_over_pairs_and_empty_masks_agree():
    a, b, empty = np.array([1, 1, 0, 0], bool), np.array([0, 1, 1, 0], bool), np.zeros(4, bool)
    assert mean_pairwise_dice([a, a, b]) == pytest.approx((1 + 0.5 + 0.5) / 3)
    assert mean_pairwise_dice([empty, empty]) == 1
    assert mean_pairwise_dice([a, empty]) == 0


@pytest.mark.parametrize("seed", range(20))
def test_a_polygon_through_pixel_centres_keeps_them_as_in_scikit_image(seed):
    rng, angles = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 12, endpoint=False)
    contour = np.rint(15 + rng.uniform(8, 14, (12, 1)) * np.c_[np.sin(angles), np.cos(angles)])
    np.testing.assert_array_equal(fill_drawn([contour], (30, 35)), polygon2mask((30, 35), contour))


@pytest.mark.parametrize("seed", range(10))
def test_keyholes_join_every_hole_to_its_outline_and_change_no_pixel(seed):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(40, 50)), seed % 3 * 0.7) > -0.1
    outlines = with_keyholes(trace(mask))
    assert len(outlines) == ndimage.label(mask)[1] < len(trace(mask))
    filled = [grid_points_in_poly(mask.shape, points) for points in outlines]
    assert np.array_equal(np.sum(filled, axis=0), mask)
