import math
import pickle
import subprocess
import sys
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest

from prostaray.evaluation.scoring import REGIONS, score_case
from prostaray.geometry.image import Grid, Image
from tests.evaluation.scored import GRID, box, case, empty, scan

PICTURE = Grid((1, 32, 32), np.array([1.0, 0.5, 0.5]), in_patient_frame=False, slice_step_known=False)


def dsc_by_region(score):
    return [round(score.regions[region]["dsc"], 3) for region in ("base", "mid", "apex")]


def test_a_shifted_box_has_known_scores():
    score = score_case(case(), box(), box(2), scan())
    assert (score.whole["dsc"], score.whole["hd_mm"], score.whole["rvd"]) == pytest.approx((0.8, 1.0, 0))
    assert score.reference_ml == pytest.approx(27 * 5 * 5 / 1000)
    assert [picture.caption for picture in score.pictures] == ["axial", "coronal", "sagittal"]
    assert pickle.loads(pickle.dumps(score)) == score


def test_an_error_at_the_head_is_the_bases_in_all_48_storage_orders():
    reference, predicted = box(), box(slices=slice(2, 10))
    expected = score_case(case(), reference, predicted, scan())
    assert dsc_by_region(expected) == [0.8, 1, 1]
    assert [expected.regions[region]["hd_mm"] for region in REGIONS] == [3, 3, 0, 0]
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        axes = np.eye(3)[:, order] * signs
        assert (
            score_case(case(), reference.reordered(axes), predicted.reordered(axes), scan().reordered(axes)) == expected
        )


def test_without_a_patient_frame_the_base_comes_first_unless_told():
    grid = replace(GRID, in_patient_frame=False)
    masks = box(grid=grid), box(slices=slice(2, 10), grid=grid)
    assert dsc_by_region(score_case(case(), *masks, None)) == [1, 1, 0.8]
    assert dsc_by_region(score_case(case(), *masks, None, from_base=False)) == [0.8, 1, 1]


def test_a_contour_beyond_the_gland_counts_against_that_end():
    score = score_case(case(), box(), box(slices=slice(0, 11)), None)
    assert dsc_by_region(score) == [1, 1, 0.75]
    assert score.regions["apex"]["hd_mm"] == 6


@pytest.mark.parametrize("predicted", [None, empty()])
def test_a_miss_scores_zero_and_the_diagonal_in_every_region(predicted):
    score = score_case(case(), box(), predicted, scan())
    diagonal = math.hypot(36, 16, 16)
    assert score.outcome == "missed"
    for region in REGIONS:
        assert list(score.regions[region].values()) == pytest.approx([0, diagonal, diagonal, diagonal, -100, 0])


def test_an_image_without_a_gland_is_rightly_empty_or_a_false_contour():
    right = score_case(case(), empty(PICTURE), empty(PICTURE), scan(PICTURE))
    wrong = score_case(case(), empty(PICTURE), box(slices=0, grid=PICTURE), scan(PICTURE))
    assert (right.outcome, right.flagged, wrong.outcome, wrong.flagged) == (
        "rightly empty",
        False,
        "false contour",
        True,
    )
    assert np.isnan(list(right.whole.values())).all()
    assert (wrong.whole["dsc"], wrong.whole["hd_mm"]) == pytest.approx((0, math.hypot(16, 16)))


def test_a_volume_has_its_own_regions_whatever_section_is_given():
    assert list(score_case(case(), box(), box(1), None, section="apex").regions) == list(REGIONS)


def test_a_single_image_has_no_volume_and_only_its_own_section():
    score = score_case(case(), box(slices=0, grid=PICTURE), box(2, 0, PICTURE), scan(PICTURE), section="apex")
    assert score.regions == {"whole": score.whole, "apex": score.whole}
    assert (score.reference_ml, len(score.pictures)) == (None, 1)


@pytest.mark.parametrize("predicted", [box(2, slice(3, 11)), empty()])
def test_nothing_depends_on_a_step_that_is_not_known(predicted):
    def scored(step):
        grid = Grid(GRID.shape, np.array([step, 0.5, 0.5]), in_patient_frame=False, slice_step_known=False)
        return score_case(case(), box(grid=grid), Image(predicted.voxels, grid), scan(grid))

    assert scored(1.0) == scored(7.0)
    assert scored(1.0).reference_ml is None


def test_workers_and_help_load_no_heavy_library():
    code = (
        "import sys, prostaray.evaluation.scoring, prostaray.cli.evaluate, prostaray.cli.compare; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"mlflow", "matplotlib", "ray", "torch"} & set(loaded)
