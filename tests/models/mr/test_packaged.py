"""What the packaged model must flag, and for which reason."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from prostaray.data.cohorts.datasets import read_cases
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.data.phantoms import mr_phantom, trus_phantom
from prostaray.geometry.image import AXIAL_AXES, Grid, Image
from prostaray.geometry.metrics import dice
from prostaray.jobs.loaded_model import open_model
from tests.data.images import case_of

SPACING_MM = np.array([3.0, 0.7, 0.7])


@pytest.fixture(scope="module")
def segment():
    segmenter = open_model(None).segmenter
    return lambda image: segmenter.segment([image])[0]


def changed(image, voxels=None, **geometry):
    voxels = image.voxels if voxels is None else voxels.astype(np.float32)
    return Image(voxels, replace(image.grid, shape=voxels.shape, **geometry))


def resampled(image, spacing_mm):
    voxels = ndimage.zoom(image.voxels, image.grid.spacing_mm / spacing_mm, order=1)
    return changed(image, voxels, spacing_mm=np.array(spacing_mm, float))


def inverted(image, mask):
    top = np.percentile(image.voxels, 99.5)
    return changed(image, top + 1 - image.voxels.clip(max=top))


def beside_the_gland(image, mask):
    return changed(image, image.voxels[:, :, : np.argwhere(mask.voxels)[:, 2].min() - 2])


def without_the_apex(image, mask):
    slices = np.flatnonzero(mask.voxels.any((1, 2)))
    return changed(image, image.voxels[slices[0] + round(len(slices) / 4) :])


FAULTS = [
    (without_the_apex, "cut off by the field of view"),
    (lambda image, _: changed(image, spacing_mm=np.ones(3)), "lost its spacing"),
    (lambda image, _: changed(image, spacing_mm=np.r_[1, image.grid.spacing_mm[1:]]), "lost its step between slices"),
    (lambda image, _: changed(image, in_patient_frame=False), "does not say how the scan lies"),
    (lambda image, _: resampled(image, [0.8, 3.5, 0.8]), "the slices are coronal"),
    (lambda image, _: resampled(image, [0.8, 0.8, 3.5]).reordered(AXIAL_AXES[:, ::-1]), "the slices are sagittal"),
]


@pytest.fixture(scope="module", params=["phantom", "real"])
def example(request):
    if request.param == "phantom":
        return mr_phantom(4)
    (case,) = read_cases(str(request.getfixturevalue("real_data") / "formats/promise12-mhd"))
    image = read_scan(case)
    return image.reordered(), read_mask(case, image.grid).reordered()


@pytest.mark.parametrize(("fault", "reason"), FAULTS, ids=[reason for _, reason in FAULTS])
def test_each_fault_brings_its_own_reason(segment, example, fault, reason):
    assert reason not in "; ".join(segment(example[0]).review_reasons)
    assert reason in "; ".join(segment(fault(*example)).review_reasons)


def test_a_true_spacing_of_one_millimetre_and_another_axis_order_bring_none(segment, example):
    image, mask = example
    assert dice(segment(image).mask.voxels, mask.voxels) > 0.8
    for same in (resampled(image, [1, 1, 1]), image.reordered(AXIAL_AXES[:, ::-1])):
        assert not [reason for reason in segment(same).review_reasons if "header" in reason or "slices" in reason]


def test_a_real_scan_is_known_and_flagged_only_when_it_is_spoilt(segment, real_data):
    (case,) = read_cases(str(real_data / "formats/promise12-mhd"))
    image = read_scan(case)
    assert image.digest() in open_model(None).trained_on
    assert dice(segment(image).mask.voxels, read_mask(case, image.grid).voxels) > 0.9
    assert segment(image).review_reasons == segment(resampled(image, [1, 1, 1])).review_reasons == ()
    mask = read_mask(case, image.grid)
    assert "the contrast looks inverted" in segment(inverted(image, mask)).review_reasons
    assert "sign of a gland" in "; ".join(segment(beside_the_gland(image, mask)).review_reasons)


def stack(voxels):
    return Image(voxels.astype(np.float32), Grid(voxels.shape, SPACING_MM))


def test_noise_and_ultrasound_show_no_gland(segment):
    sweeps = np.concatenate([trus_phantom(seed)[0].voxels for seed in range(2)])
    for voxels in (np.random.default_rng(0).random((24, 200, 200)), sweeps):
        assert "sign of a gland" in "; ".join(segment(stack(voxels)).review_reasons)


def test_nor_does_a_stack_of_real_ultrasound_images(segment, real_data):
    frames = [read_scan(case).voxels for case in read_cases(str(real_data / "camus"))[:24]]
    assert "sign of a gland" in "; ".join(segment(stack(np.concatenate(frames))).review_reasons)


def test_a_real_t2_of_another_hospital_passes_and_its_other_series_are_flagged(segment, real_data):
    def reasons(folder):
        return "; ".join(segment(read_scan(case_of(folder, series="*"))).review_reasons)

    assert not reasons(real_data / "formats/prostatex-dicom")
    for name in ("adc", "high-b"):
        assert "another kind of scan" in reasons(real_data / "formats/prostatex-other-series" / name)


def test_a_void_over_one_side_of_the_gland_lowers_the_expected_dsc(segment, real_data):
    (case,) = read_cases(str(real_data / "formats/promise12-mhd"))
    image = read_scan(case)
    columns = np.argwhere(read_mask(case, image.grid).voxels)[:, 2]
    voided = segment(changed(image, image.voxels * np.where(np.indices(image.grid.shape)[2] < columns.mean(), 0.03, 1)))
    assert voided.needs_review and voided.expected_dsc < 0.85 < segment(image).expected_dsc
