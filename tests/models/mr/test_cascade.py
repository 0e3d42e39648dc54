from dataclasses import replace

import numpy as np
import pytest

from prostaray.data.phantoms import mr_phantom
from prostaray.errors import InputError
from prostaray.geometry.image import AXIAL_AXES, Grid, Image
from prostaray.geometry.metrics import dice

IMAGE, MASK = mr_phantom(100)


def segment(model, image):
    return model.segmenter.segment([image])[0]


def shifted(voxels, first):
    return Image(voxels, replace(IMAGE.grid, shape=voxels.shape, origin_mm=IMAGE.grid.to_patient(np.array(first))))


def on_the_phantoms_grid(mask):
    indices = np.rint(IMAGE.grid.to_index(mask.grid.to_patient(np.argwhere(mask.voxels)))).astype(int)
    voxels = np.zeros(IMAGE.grid.shape, bool)
    voxels[tuple(indices.T)] = True
    return voxels


@pytest.fixture(scope="module")
def plain(mr_model):
    return segment(mr_model, IMAGE)


def test_an_unseen_phantom_is_segmented_on_its_own_grid(plain):
    assert plain.mask.grid is IMAGE.grid
    assert dice(plain.mask.voxels, MASK.voxels) > 0.88


@pytest.mark.parametrize(
    ("changed", "least"),
    [
        pytest.param(IMAGE.reordered(AXIAL_AXES[:, [2, 0, 1]] * [1, -1, 1]), 1, id="reoriented"),
        pytest.param(IMAGE.reordered(AXIAL_AXES * [1, 1, -1]), 1, id="mirrored in storage"),
        pytest.param(Image(IMAGE.voxels * 1e-4, IMAGE.grid), 0.99, id="rescaled"),
        pytest.param(Image(IMAGE.voxels * 3 - 5000, IMAGE.grid), 0.99, id="rescaled with an offset"),
        pytest.param(shifted(np.pad(IMAGE.voxels, ((4, 1), (60, 0), (9, 70))), (-4, -60, -9)), 0.99, id="padded"),
        pytest.param(shifted(IMAGE.voxels[1:, 12:, :-12], (1, 12, 0)), 0.96, id="cropped off centre"),
    ],
)
def test_the_same_scan_stored_otherwise_gives_the_same_mask_in_the_patient(mr_model, plain, changed, least):
    assert dice(on_the_phantoms_grid(segment(mr_model, changed).mask), plain.mask.voxels) >= least


def test_a_gland_cut_by_the_field_of_view_is_flagged(mr_model):
    middle = round(np.argwhere(MASK.voxels)[:, 0].mean())
    result = segment(mr_model, shifted(IMAGE.voxels[: middle + 2], (0, 0, 0)))
    assert "the gland is cut off by the field of view" in result.review_reasons


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (Image(np.full(IMAGE.grid.shape, 7, np.float32), IMAGE.grid), "same value"),
        (Image(IMAGE.voxels[:1], Grid((1, *IMAGE.grid.shape[1:]), np.ones(3))), "3D scan"),
        (Image(IMAGE.voxels, replace(IMAGE.grid, slice_step_known=False)), "known step"),
        (Image(IMAGE.voxels, replace(IMAGE.grid, spacing_mm=np.array([3, 0.1, 0.1]))), "mm wide"),
    ],
)
def test_what_cannot_be_a_scan_is_refused(mr_model, image, message):
    with pytest.raises(InputError, match=message):
        segment(mr_model, image)
