"""The second pass, a slice's neighbours, and the spoilt images that teach the flag."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from prostaray.data.phantoms import trus_phantom
from prostaray.geometry.image import Image
from prostaray.geometry.metrics import bounding_box, dice
from prostaray.geometry.sampling import CPU
from prostaray.models.augmentation import Draws
from prostaray.models.trus.cnn import fold_stage
from prostaray.models.trus.degrading import DEGRADATIONS, spoilt
from prostaray.models.trus.ensemble import Ensemble
from prostaray.models.trus.settings import Network, preset
from prostaray.models.trus.signs import signs_of
from prostaray.models.trus.slices import CLOSE_GLAND_SHARE, examples_of
from tests.trained import trus_model, trus_tiny

IMAGE, MASK = trus_phantom(101)


class Threshold(nn.Module):
    """Takes what is bright for the gland."""

    def __init__(self):
        super().__init__()
        self.inputs = []

    def encoded(self, images):
        return []

    def forward(self, images, _):
        self.inputs.append(images)
        return 6 * (images[:, None] - 0.5)


def predicted(voxels, network, **settings):
    image = Image(voxels.astype(np.float32), replace(IMAGE.grid, shape=voxels.shape, spacing_mm=np.ones(3)))
    (slices,) = Ensemble([network], Network(64, 1.0, **settings), (0, 100), CPU).predict([image], is_sweep=True)
    return np.stack([one.probability for one in slices]) > 0.5


@pytest.mark.parametrize("seed", range(6))
def test_the_second_pass_sees_the_gland_centred_and_enlarged_and_puts_it_back(seed):
    rng, network = np.random.default_rng(seed), Threshold()
    centre, radii = rng.uniform(14, 44, (2, 1, 1)), rng.uniform(7, 12, (2, 1, 1))
    gland = ((((np.indices((56, 64)) - centre) / radii) ** 2).sum(0) < 1)[None]
    assert dice(predicted(gland, network, close_share=0.5), gland) > 0.995
    sides = bounding_box(network.inputs[1][0].numpy() > 0.5)
    assert [(side.start + side.stop) / 2 for side in sides] == pytest.approx([32, 32], abs=1.5)
    assert max(side.stop - side.start for side in sides) == pytest.approx(64 * CLOSE_GLAND_SHARE / 1.09, abs=2)


def test_neighbours_decide_a_doubtful_slice_and_leave_a_sure_one():
    voxels = np.zeros((5, 32, 32))
    voxels[:3, 8:20, 8:20] = np.array([1, 0.47, 1])[:, None, None]
    assert predicted(voxels, Threshold()).any((1, 2)).tolist() == [True, False, True, False, False]
    assert predicted(voxels, Threshold(), neighbour_share=0.18).any((1, 2)).tolist() == [True, True, True, False, False]


def test_close_training_windows_show_any_gland_at_one_size():
    def widths(share):
        settings = replace(trus_tiny(), network=replace(trus_tiny().network, close_share=share, pixel_mm=2.5))
        widest = examples_of(IMAGE, MASK, 0, 0, settings)[MASK.voxels.any(1).sum(1).argmax()]
        draws = Draws([np.random.default_rng(seed) for seed in range(60)], CPU)
        masks = fold_stage(settings.network).draw([widest] * 60, draws)["mask"].numpy() > 0.5
        return np.median(masks.any(1).sum(1)) / 64

    assert widths(0.0) < 0.4 and widths(0.99) == pytest.approx(CLOSE_GLAND_SHARE, abs=0.05)


def test_the_paper_preset_keeps_the_published_design():
    network = preset("paper").network
    assert (network.close_share, network.neighbour_share, network.encoder) == (0, 0, "")


def test_an_image_is_encoded_the_same_in_any_batch():
    torch.manual_seed(0)
    network = fold_stage(replace(trus_tiny().network, encoder="given")).network()
    for weight in network.encoder.buffers():
        weight.normal_(0, 0.1)
    images = torch.rand(3, 64, 64)
    for together, alone in zip(network.encoded(images), network.encoded(images[1:2]), strict=True):
        assert together.any() and torch.allclose(together[1:2], alone, atol=1e-4)


@pytest.mark.parametrize("spoil", DEGRADATIONS)
def test_a_spoilt_sweep_gives_worse_signs(spoil):
    def softness(voxels):
        (slices,) = trus_model().segmenter.ensemble.predict([replace(IMAGE, voxels=voxels)], is_sweep=True)
        return signs_of(slices).get("softness", np.inf)

    each = [softness(spoilt(IMAGE.voxels, MASK.voxels, spoil, np.random.default_rng(seed))) for seed in range(3)]
    assert max(each) > softness(IMAGE.voxels)
