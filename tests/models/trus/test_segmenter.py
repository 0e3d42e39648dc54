from dataclasses import replace

import numpy as np
import pytest
import torch

from prostaray.data.phantoms import trus_phantom
from prostaray.errors import InputError
from prostaray.geometry.image import AXIAL_AXES, Image
from prostaray.geometry.metrics import dice
from prostaray.models.trus.network import MultiScaleNetwork, StandardUNet
from prostaray.models.trus.settings import preset
from prostaray.models.trus.shape_baseline import ShapeBaseline
from prostaray.models.trus.slices import upright
from tests.trained import trus_examples, trus_model

IMAGE, MASK = trus_phantom(101)
HAS_GLAND = MASK.voxels.any((1, 2))


def one_slice(index):
    return Image(IMAGE.voxels[index][None], replace(IMAGE.grid, shape=(1, *IMAGE.grid.shape[1:])))


@pytest.fixture(scope="module")
def segmenter():
    return trus_model().segmenter


def test_the_published_network_keeps_its_kernels_and_strides_on_the_published_image_size():
    settings = preset("paper").network
    network = MultiScaleNetwork(settings.strides, (8,) * 5)
    assert [(unit[0].kernel_size[0], unit[0].stride[0]) for unit in network.direct] == [
        (3, 1),
        (5, 2),
        (7, 3),
        (9, 4),
        (11, 5),
    ]
    assert [len(convolutions) for convolutions in network.forwarding] == [0, 1, 2, 3, 4]
    assert network(torch.zeros(1, 415, 490)).shape == (1, 1, 415, 490)
    assert StandardUNet((8,) * 5)(torch.zeros(2, 32, 64)).shape == (2, 1, 32, 64)


def test_the_paper_preset_counts_epochs_as_passes_over_a_folds_images():
    settings = preset("paper").for_images(1000, folds=5)
    assert (settings.network.epochs, settings.network.schedule.steps) == (200, 200 * 800 // 8)
    assert (settings.network.schedule.learning_rate, settings.affinity.joint.learning_rate) == (1e-4, 1e-3)


def test_a_volume_comes_back_as_a_volume_with_maps_and_an_outcome_for_each_slice(segmenter):
    (result,) = segmenter.segment([IMAGE], maps=True)
    assert dice(result.mask.voxels, MASK.voxels) > 0.85
    assert result.probability.shape == result.certainty.shape == IMAGE.grid.shape
    assert len(result.slices) == len(IMAGE.voxels)
    assert not HAS_GLAND[0] and not result.mask.voxels[0].any()


def test_slices_with_positions_form_the_same_sweep_in_any_order(segmenter):
    order = [4, 0, 8, 2, 6, 1, 3, 7, 5]
    results = segmenter.segment([one_slice(index) for index in order], positions_mm=[6.0 * index for index in order])
    stacked = np.concatenate([result.mask.voxels for result in results])[np.argsort(order)]
    assert dice(stacked, MASK.voxels) > 0.85
    assert "no sign of a gland" not in results[1].review_reasons
    assert "no sign of a gland" in segmenter.segment([one_slice(0)])[0].review_reasons


def test_sections_come_from_the_prediction_and_a_lone_slice_has_none(segmenter):
    ((*sweep,), (alone,)) = segmenter.ensemble.predict([IMAGE, one_slice(4)], is_sweep=False)
    assert list(dict.fromkeys(one.section for one in sweep if one.section)) == ["base", "mid", "apex"]
    assert alone.section == ""


@pytest.mark.parametrize(
    ("framed", "towards_head", "sweep", "reversed_"),
    [
        (False, True, "auto", False),
        (True, True, "auto", True),
        (True, False, "auto", False),
        (True, True, "base_first", False),
        (True, False, "apex_first", True),
        (False, True, "apex_first", True),
    ],
)
def test_a_sweep_runs_from_the_base_unless_its_frame_or_a_setting_says_otherwise(
    framed, towards_head, sweep, reversed_
):
    grid = replace(IMAGE.grid, in_patient_frame=framed, axes=AXIAL_AXES * [1 if towards_head else -1, 1, 1])
    np.testing.assert_array_equal(
        upright(Image(IMAGE.voxels, grid), sweep).voxels, IMAGE.voxels[:: -1 if reversed_ else 1]
    )


def test_another_pixel_size_and_a_wide_frame_give_the_same_gland(segmenter):
    image, mask = trus_phantom(101, pixel_mm=0.5)
    padding = ((0, 0), (10, 90), (130, 20))
    voxels = np.pad(image.voxels, padding)
    (result,) = segmenter.segment([Image(voxels, replace(image.grid, shape=voxels.shape))])
    assert dice(result.mask.voxels, np.pad(mask.voxels, padding)) > 0.8


def test_an_absurd_pixel_size_is_refused(segmenter):
    with pytest.raises(InputError, match="pixel size"):
        segmenter.segment([Image(IMAGE.voxels, replace(IMAGE.grid, spacing_mm=np.array([5, 90.0, 90.0])))])


def test_the_shape_baseline_improves_on_its_starting_contour():
    pixel_mm = trus_model().settings.network.pixel_mm
    baseline = ShapeBaseline.of(trus_examples(), pixel_mm)
    unmoved = replace(baseline, steps=baseline.steps[:0], means=baseline.means[:0], precisions=baseline.precisions[:0])
    fitted, start = (dice(one.segment(one_slice(4), (0.5, 99.5)), MASK.voxels[4:5]) for one in (baseline, unmoved))
    assert fitted > max(start, 0.85)


def test_one_slice_is_turned_as_its_volume_is_whichever_way_the_sweep_runs(segmenter):
    stored = replace(IMAGE.grid, in_patient_frame=True, axes=AXIAL_AXES * [1, -1, -1])
    alone = Image(IMAGE.voxels[4:5], replace(stored, shape=(1, *stored.shape[1:])))
    for sweep in ("auto", "apex_first"):
        np.testing.assert_array_equal(
            upright(alone, sweep).voxels[0], upright(Image(IMAGE.voxels, stored), sweep).voxels[4]
        )
    assert (
        segmenter.ensemble.predict([upright(one_slice(4), "apex_first")], is_sweep=False)[0][0].probability.max() > 0.5
    )
