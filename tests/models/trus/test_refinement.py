from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from prostaray.geometry.metrics import dice, hausdorff_mm
from prostaray.models.trus.ensemble import Prediction
from prostaray.models.trus.refinement import build_shape_models, certainty_map, contour_of, final_mask, one_region
from prostaray.models.trus.settings import Thresholds

ROWS, COLUMNS = np.indices((120, 120)) - 60
RADIUS, ANGLE = np.hypot(ROWS, COLUMNS), np.arctan2(COLUMNS, -ROWS)
BULGE, AROUND_BULGE = (np.exp(-((ANGLE / width) ** 2)) for width in (0.4, 0.6))  # at the top
SPACING = np.ones(2)


def outlines(section, wobble):
    rng = np.random.default_rng(0)
    for _ in range(60):
        yield section, contour_of(30 + rng.normal(0, 2) * np.cos(2 * ANGLE) + wobble(rng) > RADIUS, SPACING)


@pytest.fixture(scope="module")
def shapes():
    """A family with enough harmonics to follow the bulge, so that the certainty decides whether it stays."""
    harmonics = np.cos(np.arange(3, 6)[:, None, None] * ANGLE)
    return build_shape_models(outlines("mid", lambda rng: np.tensordot(rng.normal(0, 0.5, 3), harmonics, 1)))


def bulging(blur):
    return Prediction(expit((30 + 10 * BULGE - RADIUS) / (0.4 + blur)).astype(np.float32), 0.9, RADIUS.shape, SPACING)


def test_a_sharp_stretch_is_more_certain_than_a_blurred_one_on_the_contour_itself():
    certainty = certainty_map(bulging(6 * AROUND_BULGE).probability)
    assert certainty[90, 60] > 10 * certainty[20, 60] > 0


def test_a_perfect_step_is_certain_although_no_network_disagrees_anywhere():
    assert certainty_map((RADIUS < 30).astype(np.float32))[90, 60] >= 1


def test_the_fit_repairs_a_bulge_in_an_uncertain_stretch_and_leaves_a_certain_one(shapes):
    repaired, used = final_mask(bulging(8 * AROUND_BULGE), Thresholds(), shapes)
    assert used and hausdorff_mm(repaired, RADIUS < 30, SPACING) <= 3
    kept, used = final_mask(bulging(0), Thresholds(), shapes)
    assert used and hausdorff_mm(kept, RADIUS < 30 + 10 * BULGE, SPACING) < 3


@pytest.mark.parametrize(("agreement", "threshold"), [(0.96, 0.95), (0.1, 0)])
def test_a_prediction_with_enough_agreement_is_only_thresholded(shapes, agreement, threshold):
    mask, used = final_mask(replace(bulging(0), agreement=agreement), Thresholds(agreement=threshold), shapes)
    assert not used
    np.testing.assert_array_equal(mask, bulging(0).probability > 0.5)


def test_an_empty_slice_stays_empty(shapes):
    mask, used = final_mask(Prediction(np.zeros((60, 60), np.float32), 0.0, (120, 120), SPACING), Thresholds(), shapes)
    assert not mask.any() and not used


def test_a_slice_of_unknown_place_takes_the_section_that_fits_best():
    clover = 30 + 5 * np.cos(3 * ANGLE) > RADIUS
    shapes = build_shape_models([*outlines("mid", lambda rng: 0), *outlines("apex", lambda rng: 5 * np.cos(3 * ANGLE))])
    prediction = Prediction(clover.astype(np.float32), 0.5, clover.shape, SPACING)
    assert dice(final_mask(prediction, Thresholds(modes=1), shapes)[0], clover) > 0.98
    assert dice(final_mask(replace(prediction, section="mid"), Thresholds(modes=1), shapes)[0], clover) < 0.95


def test_islands_go_and_holes_fill():
    np.testing.assert_array_equal(one_region((RADIUS < 30) & (RADIUS > 25) | (RADIUS > 83)), RADIUS < 30)
