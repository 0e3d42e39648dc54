import numpy as np
import pytest
from scipy import stats

from prostaray.evaluation.fine_tuning import judge_fine_tuning, verdict_in_words
from tests.evaluation.scored import shifted_score

SCORES = [shifted_score(f"case {index}", 1) for index in range(6)]


def judged(gains, scores=SCORES):
    before = {
        one.case: {"dsc": one.whole["dsc"] - gain, "abd_mm": 2.0} for one, gain in zip(scores, gains, strict=False)
    }
    return judge_fine_tuning("the source", before, scores)


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([0.02, 0.03, 0.01, 0.02, 0.04], "better"),
        ([-0.02, -0.03, -0.01, -0.02, -0.04], "worse"),
        ([0.02, -0.03, 0.01, 0.02, 0.04], "too few cases to tell"),
        ([0.02, 0.03, 0.02, 0.03], "too few cases to tell"),
        ([], "too few cases to tell"),
    ],
)
def test_the_verdict(gains, verdict):
    assert judged(gains).verdict == verdict and f"from the source: {verdict}." in verdict_in_words(judged(gains))


def test_the_interval_is_scipys_and_the_models_own_masks_do_not_count():
    gains = [0.02, 0.03, 0.01, 0.02, 0.04, -0.5]
    result = judged(gains, [*SCORES[:4], SCORES[4].against("corrected", ""), SCORES[5].against("model", "")])
    assert np.allclose(result.ci95, stats.ttest_1samp(gains[:5], 0).confidence_interval())
    assert (result.cases, result.corrected) == (5, 1) and "favours" in verdict_in_words(result)


@pytest.mark.parametrize(("loss", "verdict"), [(0.02, "too few cases to tell"), (0.05, "worse")])
def test_references_corrected_from_the_source_need_a_larger_loss_to_call_it_worse(loss, verdict):
    gains = np.linspace(-0.002, 0.002, 6) - loss
    assert judged(gains).verdict == "worse"
    assert judged(gains, [one.against("corrected", "") for one in SCORES]).verdict == verdict
