import numpy as np
import pytest
import SimpleITK as sitk

import prostaray
from prostaray.data.formats.images.itk import to_itk
from prostaray.data.phantoms import mr_phantom, trus_phantom
from prostaray.geometry.image import Image
from prostaray.geometry.metrics import dice
from prostaray.jobs.review.results import Results
from tests.data.images import at, saved

SCAN, MASK = mr_phantom(100)
ROW = np.flatnonzero(MASK.voxels[11, 43])
POINT_MM = MASK.grid.to_patient(np.array([11, 43.2, ROW[-1] + 3.4]))


def test_it_gives_the_mask_that_the_same_click_gives_in_review(tmp_path):
    saved(SCAN, tmp_path / "a.nii.gz")
    prostaray.segment(tmp_path / "a.nii.gz", tmp_path / "out", maps=True)
    scan, mask = sitk.ReadImage(tmp_path / "a.nii.gz"), sitk.ReadImage(tmp_path / "out/a.nii.gz")
    corrected = sitk.GetArrayFromImage(prostaray.correct(scan, mask, [POINT_MM]))
    results = Results(at(tmp_path / "out"))
    (entry,) = results.worklist()
    assert np.array_equal(results.click(entry.key, entry.version, POINT_MM.tolist()).masks["gland"].voxels, corrected)
    assert corrected[11, 43, ROW[-1] + 3] and not corrected[11, 43, ROW[-1] + 5]

    probability, certainty = (
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / f"out/a_{name}.nii.gz"))
        for name in ("probability", "certainty")
    )
    assert dice(probability > 0.5, sitk.GetArrayFromImage(mask) > 0) > 0.95
    assert certainty[11, 43, ROW[-1]] > 0.2 and certainty[0, 0, 0] == 0


def test_a_2d_image_takes_x_and_y_and_needs_no_model():
    scan, mask = (to_itk(one)[:, :, 4] for one in trus_phantom(100))
    last = int(np.flatnonzero(sitk.GetArrayFromImage(mask)[40])[-1])
    corrected = prostaray.correct(scan, mask, [mask.TransformContinuousIndexToPhysicalPoint((last - 5.5, 40))])
    assert corrected.GetSize() == mask.GetSize() and (corrected[last - 6, 40], corrected[last - 4, 40]) == (1, 0)


@pytest.mark.parametrize(
    ("mask", "points", "cause"),
    [
        (MASK, [POINT_MM * [-1, -1, 1] + 300], "outside the scan"),
        (MASK, [[1, 2]], "x, y and z"),
        (MASK, [[1, 2, np.nan]], "x, y and z"),
        (MASK, [POINT_MM] * 201, "at most 200"),
        (Image(MASK.voxels & False, MASK.grid), [POINT_MM], "empty"),
        (Image(MASK.voxels * np.arange(22, dtype=np.uint8)[:, None, None], MASK.grid), [POINT_MM], "several labels"),
        (mr_phantom(101, 2)[1], [POINT_MM], "another grid"),
    ],
)
def test_what_cannot_be_meant_is_refused(mask, points, cause):
    with pytest.raises(prostaray.InputError, match=cause):
        prostaray.correct(to_itk(SCAN), to_itk(mask), points)
