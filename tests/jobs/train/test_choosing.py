import numpy as np
import pytest

from prostaray.distributed.tuning import Trial
from prostaray.jobs.train.choosing import choose, cost
from prostaray.runs.config import Tuning

SUBJECTS = np.arange(20)


def trial(name, distances, dsc=0.9):
    return Trial({"name": name}, np.c_[np.full(20, dsc), distances])


START = trial("start", np.full(20, 5.0))


def test_a_steady_gain_is_taken_and_a_lucky_one_is_not():
    steady, lucky = trial("steady", np.full(20, 4.9)), trial("lucky", 4.8 + 2 * (-1) ** SUBJECTS)
    assert choose([START, steady], SUBJECTS, Tuning()) is steady
    assert choose([START, lucky], SUBJECTS, Tuning()) is START
    assert choose([START, lucky], SUBJECTS, Tuning(confidence=0)) is lucky


def test_the_objective_decides():
    overlapping = trial("overlapping", np.full(20, 6.0), dsc=0.95)
    assert choose([START, overlapping], SUBJECTS, Tuning("dsc")) is overlapping
    assert choose([START, overlapping], SUBJECTS, Tuning("hd_tail")) is START


def test_rows_that_are_not_usable_have_no_say():
    good_on_own_fold = trial("own", np.where(SUBJECTS < 10, 0, 5.1))
    assert choose([START, good_on_own_fold], SUBJECTS, Tuning()) is good_on_own_fold
    assert choose([START, good_on_own_fold], SUBJECTS, Tuning(confidence=0), usable=SUBJECTS >= 10) is START


def test_rightly_empty_slices_stay_out_of_the_cost():
    assert cost(np.array([[np.nan, np.nan], [0.8, 4], [0.6, 2]]), "hd") == pytest.approx(3)
