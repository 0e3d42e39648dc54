from dataclasses import replace

import numpy as np
import pytest

from prostaray.data.phantoms import mr_phantom
from prostaray.geometry.sampling import Volume
from prostaray.models.expectation import Attempt, doubts, expected_dsc, fitted
from prostaray.models.mr.cascade.finding import find_gland
from prostaray.models.mr.degrading import DEGRADATIONS, void
from prostaray.models.mr.extent import Extent
from prostaray.models.mr.segmenter import stages
from prostaray.models.mr.settings import MrSettings
from prostaray.models.mr.signs import WORDS
from prostaray.models.mr.specification import BoxSearch, MrSpecification

PLAIN = dict.fromkeys(WORDS, 0.0)


def attempts():
    """The error grows with one sign, and seems to shrink with another."""
    rng = np.random.default_rng(0)
    signs = [dict(zip(WORDS, rng.normal(size=len(WORDS)), strict=True)) for _ in range(3000)]
    errors = [0.13 * np.exp(0.3 * own["lopsided"] - 0.05 * own["spread"]) for own in signs]
    return [Attempt("a", 0, True, 1.03 - error, own, (0.01, -0.5)) for error, own in zip(errors, signs, strict=True)]


def test_the_predictor_finds_the_sign_that_matters_and_names_it():
    own = fitted(attempts())
    assert [expected_dsc(own, PLAIN | {"lopsided": x}) for x in (0, 2)] == pytest.approx([0.9, 0.793], abs=0.004)
    assert expected_dsc(own, PLAIN | {"spread": 9}) == expected_dsc(own, PLAIN)
    assert doubts(own, PLAIN, WORDS, (0.01, -0.5)) == []
    (reason,) = doubts(own, PLAIN | {"lopsided": 2}, WORDS, (0.01, -0.5))
    assert reason.startswith("the expected DSC is only 0.79: the mask is lopsided")
    assert all("another kind of scan" in doubts(own, PLAIN, WORDS, look)[0] for look in [(0.4, -0.5), (0.01, 0)])


@pytest.mark.parametrize("seed", range(4))
def test_a_void_darkens_a_side_of_the_gland_and_every_degradation_is_a_scan(seed):
    image, mask = mr_phantom(seed)
    scan, gland = (Volume(own.voxels, image.grid.spacing_mm, np.zeros(3)) for own in (image, mask))
    rng = np.random.default_rng(seed)
    assert 0.1 < (void(scan, Extent.of(gland), 0.8, rng) < 0.5 * image.voxels)[mask.voxels].mean() < 0.5
    for spoil in DEGRADATIONS:
        values = spoil(scan, Extent.of(gland), 0.5, rng)
        assert values.dtype == np.float32 and values.min() >= 0 and np.abs(values - image.voxels).max() > 50


def test_of_several_starts_the_crisp_gland_beats_a_vague_organ_that_the_locator_prefers():
    def ball(volume, centre_mm, softness_mm):
        places_mm = np.moveaxis(np.indices(volume.shape), 0, -1) * volume.spacing_mm + volume.origin_mm
        return 1 / (1 + np.exp((np.linalg.norm(places_mm - centre_mm, axis=-1).clip(max=40) - 20) / softness_mm))

    def predict(box):
        own = (gland_mm, 0.5) if box.centre_mm[1] > 100 else (organ_mm, 4)
        return ball(box.holding(np.zeros(box.shape)), *own)[None]

    gland_mm, organ_mm, blank = (
        np.array([50, 150, 50]),
        np.array([50, 50, 50]),
        Volume(np.zeros((25, 50, 25)), np.full(3, 4), np.zeros(3)),
    )
    located = replace(
        blank, values=(0.9 * ball(blank, organ_mm, 1) + 0.7 * ball(blank, gland_mm, 1)).astype(np.float32)
    )
    for search, expected_mm in [(BoxSearch(), organ_mm), (MrSpecification().with_several_starts().box, gland_mm)]:
        found = find_gland(predict, located, stages(MrSettings(), MrSpecification(box=search))[1])
        assert Extent.of(found.part).centre_mm == pytest.approx(expected_mm, abs=1)
