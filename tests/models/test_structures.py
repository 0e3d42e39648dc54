from dataclasses import replace

import numpy as np
import pytest
import torch

from prostaray.data.cohorts.structure_checks import overlaps_of, suspect_labels
from prostaray.geometry.image import Image
from prostaray.geometry.sampling import CPU
from prostaray.models.augmentation import Draws
from prostaray.models.mr.cascade.gland import sized_for
from prostaray.models.mr.cascade.perturbing import swollen
from prostaray.models.mr.channels import scaled_channel
from prostaray.models.mr.segmenter import stages
from prostaray.models.mr.settings import preset
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.stage import with_prefix, with_prefix_removed
from prostaray.models.structures import (
    carried_over,
    derived_structures,
    drawing_chances,
    structure_masks,
    structures_loss,
)
from tests.trained import STRUCTURED, structured_examples, structured_phantom

MASK = structured_phantom(0)[1]
STRUCTURES = derived_structures([*MASK.layers], [overlaps_of(MASK), {}])


def test_how_each_structure_lies_is_derived_from_the_masks():
    relations = {own.name: own.relation for own in STRUCTURES}
    assert relations == {"pz": "divides", "tz": "divides", "lesion": "inside", "sv": "beyond"}
    assert "gland" in STRUCTURES[-1].disjoint_from
    (alone,) = derived_structures(["tz"], [overlaps_of(MASK)])
    assert alone.relation == "inside"


@pytest.mark.parametrize("seed", range(5))
def test_zones_tile_the_gland_whatever_the_network_says(seed):
    masks = structure_masks(STRUCTURES, np.random.default_rng(seed).random((4, *MASK.grid.shape)), MASK.voxels)
    assert np.array_equal(masks["pz"].astype(int) + masks["tz"], MASK.voxels)
    assert masks["lesion"].any() and not (masks["lesion"] & ~MASK.voxels).any()
    assert masks["sv"].any() and not (masks["sv"] & MASK.voxels).any()


def test_an_unlabelled_structure_gets_no_gradient_and_an_absent_one_does():
    logits = torch.zeros(2, 4, *MASK.grid.shape, requires_grad=True)
    targets = torch.zeros_like(logits)
    targets[0] = torch.tensor(np.stack([*MASK.layers.values()]))
    labelled = torch.tensor([[1, 1, 1, 0], [0, 0, 1, 0]])
    gland = torch.tensor(np.stack([MASK.voxels] * 2))
    structures_loss(logits, targets, labelled, gland, STRUCTURES, lambda own: own).backward()
    assert torch.equal(logits.grad.flatten(2).any(2), labelled.bool())
    assert logits.grad[1, 2].min() == 0 < logits.grad[1, 2].max()


def test_rare_labels_are_drawn_more_often():
    assert drawing_chances([{"pz"}] * 3) is None
    assert drawing_chances([{"pz"}, *[set()] * 3]) == pytest.approx(np.array([4, 1, 1, 1]) / 7)
    assert drawing_chances([{"pz"}, *[set()] * 7]) == pytest.approx(np.array([4.5, *[1] * 7]) / 11.5)  # at most


def test_the_box_grows_to_hold_a_structure_beyond_the_gland():
    example = structured_examples()[0]
    stage = stages(preset("tiny"), sized_for(STRUCTURED, [example]))[1]
    box = stage.box_around(example.extent)
    offsets = abs(np.argwhere(MASK.layers["sv"]) * MASK.grid.spacing_mm - box.centre_mm)
    assert (offsets < box.half_mm).all() and not (offsets < box.half_mm / stage.growth).all()


@pytest.mark.parametrize("seed", range(10))
def test_swelling_moves_the_core_and_nothing_far_outside_the_gland(seed):
    extent = structured_examples()[0].extent
    offsets = np.mgrid[-1.5:1.5:8j, -1.5:1.5:32j, -1.5:1.5:32j]
    points = (extent.centre_mm + offsets.T * extent.radii_mm).T[None]
    moved = np.linalg.norm(swollen(points, [extent], Draws([np.random.default_rng(seed)], CPU)) - points, axis=1)[0]
    assert moved[:, 8:24, 8:24].max() > 0.5 and moved[:, :5].max() < 1e-3 and moved[:, :, -5:].max() < 1e-3


def test_new_channels_and_structures_leave_a_fine_tuned_network_as_it_was():
    torch.manual_seed(0)
    before = replace(MrSpecification(), structures=STRUCTURES[1:2])
    old, new = (stages(preset("tiny"), own)[1].network().eval() for own in (before, STRUCTURED))
    torch.nn.init.normal_(old.structures.weight)
    weights, wanted = (with_prefix("gland", own.state_dict()) for own in (old, new))
    new.load_state_dict(with_prefix_removed("gland", carried_over(weights, before, STRUCTURED, wanted)))
    image = torch.randn(1, 16, 32, 32)
    torch.testing.assert_close(new(image, torch.randn(1, 2, 16, 32, 32))[:, [0, 2]], old(image))


@pytest.mark.parametrize("unit", [1e-6, 1e-3, 1])
def test_adc_has_one_scale_in_any_unit_and_its_field_is_marked(unit):
    values = np.random.default_rng(0).uniform(400, 2200, (6, 8, 8))
    values[0] = np.nan
    assert scaled_channel("adc", values * unit) == pytest.approx(np.nan_to_num(values / 1000), rel=1e-5)


def test_zones_that_are_all_one_value_look_wrong():
    assert not [*suspect_labels(MASK)]
    wrong = Image(MASK.voxels, MASK.grid, {"pz": MASK.voxels, "tz": np.zeros_like(MASK.voxels)})
    assert [*suspect_labels(wrong)] == ["pz covers the whole gland", "tz is empty, and every gland has one"]
