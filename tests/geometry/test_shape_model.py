import numpy as np
import pytest

from prostaray.geometry.shape_model import ShapeModel

ANGLES = np.arange(100) * 2 * np.pi / 100


def shape(oval, pear, turn=0.0, scale=1.0, shift=(0, 0)):
    radius = scale * (1 + oval * np.cos(2 * ANGLES) + pear * np.cos(3 * ANGLES))
    return np.c_[-radius * np.cos(ANGLES + turn), radius * np.sin(ANGLES + turn)] + shift


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    draws = [(*rng.normal(0, [0.08, 0.04, 0.3]), rng.uniform(10, 30), rng.normal(0, 20, 2)) for _ in range(200)]
    return ShapeModel.of([shape(*draw) for draw in draws])


def test_two_planted_modes_explain_everything_whatever_the_pose(model):
    assert model.explained(2) > 0.999
    assert model.explained(1) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("slide", [False, True])
def test_a_shape_of_the_family_is_recovered_in_any_pose(model, slide):
    target = shape(0.12, -0.05, turn=0.4, scale=23, shift=(40, -7))
    fit = model.fit(target, np.ones(100), modes=2, slide=slide)
    assert np.abs(fit.contour - target).max() < 0.3


def test_coefficients_stop_at_three_deviations(model):
    fitted = model.fit(shape(0.6, 0, scale=20), np.ones(100), modes=2, slide=False).contour
    radii = np.linalg.norm(fitted, axis=1)
    assert (radii.max() - radii.min()) / (radii.max() + radii.min()) == pytest.approx(3 * 0.08, abs=0.04)


def test_the_fit_stops_once_it_gains_under_one_percent(model):
    noisy = shape(0.1, 0, scale=20) + np.random.default_rng(1).normal(0, 1, (100, 2))
    assert model.fit(noisy, np.ones(100), modes=2, slide=False).iterations == 2
