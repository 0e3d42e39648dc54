"""What the packaged model must never take for a prostate, and what it must."""

import numpy as np
import pytest

from prostaray.data.datasets import read_cases
from prostaray.data.masks import read_mask
from prostaray.data.phantoms import mr_phantom, trus_phantom
from prostaray.data.scans import read_scan
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.metrics import dice
from prostaray.jobs.api import open_model

SPACING_MM = np.array([3.0, 0.7, 0.7])


@pytest.fixture(scope="module")
def model():
    return open_model(None)


def segment(model, voxels, spacing_mm=SPACING_MM):
    return model.segmenter.segment([Image(voxels.astype(np.float32), Grid(voxels.shape, spacing_mm))])[0]


def inverted(voxels):
    top = np.percentile(voxels, 99.5)
    return top + 1 - voxels.clip(max=top)


def beside_the_gland(image, mask):
    return image.voxels[:, :, : np.argwhere(mask.voxels)[:, 2].min() - 2]


def test_noise_and_ultrasound_are_flagged(model):
    assert segment(model, np.random.default_rng(0).random((24, 200, 200))).needs_review
    assert segment(model, np.concatenate([trus_phantom(seed)[0].voxels for seed in range(2)])).needs_review


def test_a_phantom_is_found_but_flagged_when_inverted_or_cropped_beside_the_gland(model):
    image, mask = mr_phantom(3)
    assert dice(segment(model, image.voxels, image.grid.spacing_mm).mask.voxels, mask.voxels) > 0.8
    for voxels in (inverted(image.voxels), beside_the_gland(image, mask)):
        assert segment(model, voxels, image.grid.spacing_mm).needs_review


def test_a_real_scan_is_flagged_only_when_inverted_or_cropped_beside_the_gland(model, real_data):
    (case,) = read_cases(str(real_data / "formats/promise12-mhd"))
    image = read_scan(case)
    mask, spacing_mm = read_mask(case, image.grid), image.grid.spacing_mm
    assert image.digest() in model.trained_on
    result = segment(model, image.voxels, spacing_mm)
    assert dice(result.mask.voxels, mask.voxels) > 0.9 and not result.needs_review
    for voxels in (inverted(image.voxels), beside_the_gland(image, mask)):
        assert segment(model, voxels, spacing_mm).needs_review


def test_a_stack_of_real_ultrasound_images_is_flagged(model, real_data):
    frames = [read_scan(case).voxels for case in read_cases(str(real_data / "camus"))[:24]]
    assert segment(model, np.concatenate(frames)).needs_review
