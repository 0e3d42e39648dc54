from collections import Counter

import pytest

from prostaray.data.cases import Case
from prostaray.data.cohorts.splits import assign
from prostaray.errors import InputError
from prostaray.storage.location import Location

SHARES = {"test": 0.2, "calibration": 0.1}


def cases(subjects, each=1, fold=lambda n: None, split=lambda n: None):
    return [
        Case(f"{n}-{k}", f"s{n}", Location("x"), fold=fold(n), split=split(n), columns={"site": "AB"[n % 4 == 0]})
        for n in range(subjects)
        for k in range(each)
    ]


def test_drawn_folds_are_even_by_subject_and_by_site_and_follow_the_seed():
    assigned = assign(cases(40, each=3), 5, 0, {})
    assert len({(case.subject, case.fold) for case in assigned}) == 40
    assert Counter((case.site, case.fold) for case in assigned) == {
        (s, f): n for s, n in (("A", 18), ("B", 6)) for f in range(5)
    }
    assert assigned == assign(cases(40, each=3), 5, 0, {}) != assign(cases(40, each=3), 5, 1, {})


def test_given_folds_stand_whatever_their_numbers():
    assert [case.fold for case in assign(cases(6, fold=lambda n: n % 3 + 1), 5, 0, {})] == [1, 2, 3, 1, 2, 3]


def test_subjects_without_a_fold_fill_the_emptiest():
    assigned = assign(cases(10, fold=lambda n: 0 if n < 2 else None), 5, 0, {})
    assert Counter(case.fold for case in assigned) == dict.fromkeys(range(5), 2)


def test_only_missing_splits_are_drawn_and_held_out_subjects_enter_no_fold():
    assigned = assign(cases(50, each=2, split=lambda n: "test" if n < 10 else "train"), 5, 0, SHARES)
    assert Counter(case.split for case in assigned) == {"test": 20, "calibration": 8, "train": 72}
    assert {case.subject for case in assigned if case.split == "test"} == {f"s{n}" for n in range(10)}
    assert all((case.fold is None) == (case.split != "train") for case in assigned)
    assert len({(case.subject, case.split) for case in assigned}) == 50


@pytest.mark.parametrize(("subjects", "shares"), [(4, {}), (6, SHARES)])
def test_too_few_subjects_are_counted(subjects, shares):
    with pytest.raises(InputError, match=r"Too few subjects: [46] are left.*folds=N"):
        assign(cases(subjects, each=9), 5, 0, shares)


def test_one_fold_is_refused():
    with pytest.raises(InputError, match="one fold"):
        assign(cases(6, fold=lambda n: 0), 5, 0, {})
