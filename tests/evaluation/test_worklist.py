from prostaray.evaluation.worklist import Candidate, worklist_order

SITE_A, SITE_B = [0.0, 0.0], [1.0, 1.0]


def pending(uncertainty, traits):
    return Candidate(False, False, uncertainty, traits)


def test_flagged_come_first_then_the_uncertain_and_the_reviewed_last():
    cases = [
        Candidate(True, True, 0.9, SITE_A),
        pending(0.1, SITE_A),
        pending(0.3, SITE_A),
        Candidate(False, True, 0, []),
    ]
    assert worklist_order(cases) == [3, 2, 1, 0]


def test_a_case_unlike_those_reviewed_goes_before_a_less_certain_one():
    cases = [pending(0.2, SITE_A), pending(0.15, SITE_B)]
    assert worklist_order(cases) == [0, 1]
    assert worklist_order([*cases, Candidate(True, False, 0.1, SITE_A)]) == [1, 0, 2]


def test_a_long_list_keeps_every_case():
    cases = [pending(None if index % 7 else index, [index % 11] * (index % 5 > 0)) for index in range(700)]
    assert sorted(worklist_order(cases)) == list(range(700))
