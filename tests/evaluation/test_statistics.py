import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import DescrStatsW

from prostaray.evaluation import statistics


@pytest.mark.parametrize("seed", range(5))
def test_holm_and_the_t_test_agree_with_statsmodels(seed):
    rng = np.random.default_rng(seed)
    p_values, differences = rng.uniform(0, 0.4, 7), rng.normal(0.3, 1, 12)
    first, *corrected = statistics.holm([None, *p_values])
    assert first is None
    assert corrected == pytest.approx(multipletests(p_values, method="holm")[1])
    assert statistics.paired_t_p(differences) == pytest.approx(DescrStatsW(differences).ttest_mean()[1])


def test_six_gains_and_no_loss_have_wilcoxons_exact_p():
    assert statistics.wilcoxon_p([1, 2, 3, 4, 5, 6, 0]) == pytest.approx(2 / 2**6)


@pytest.mark.parametrize("test", [statistics.paired_t_p, statistics.wilcoxon_p])
def test_no_change_is_not_significant_and_one_subject_is_no_test(test):
    assert (test([0, 0, 0]), test([0.5])) == (1, None)


def test_the_interval_is_as_wide_as_its_subjects_allow():
    values = np.random.default_rng(0).normal(size=80)
    subjects = [f"s{index:02}" for index in range(80)]
    interval = statistics.bootstrap_interval(values, subjects)
    assert interval == pytest.approx(stats.norm.interval(0.95, values.mean(), stats.sem(values)), abs=0.03)
    assert statistics.bootstrap_interval(np.tile(values, 10), subjects * 10) == pytest.approx(interval)
    assert statistics.bootstrap_interval(values, ["one"] * 80) is None
