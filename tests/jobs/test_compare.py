import html
import json

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from prostaray.cli.main import run
from prostaray.data.formats.images.writing import write_mask
from prostaray.data.formats.tables import read_csv
from prostaray.data.names import as_file_name
from prostaray.evaluation.comparison import compare_results
from prostaray.evaluation.results import metrics_rows, write_results
from prostaray.evaluation.scoring import score_case
from prostaray.storage.location import Location
from tests.evaluation.scored import box, case, empty, shifted_score

NAMES = [as_file_name("[b]<b>"), *(f"c{index}" for index in range(1, 12))]
OLD, NEW = np.array([9, 3, 4, 5, 2, 6, 3, 4, 5, 3, 2, 6]), np.array([0, 1, 2, 1, 2, 3, 4, 1, 1, 2, 1, 1])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Six subjects with two cases each. `masks` holds the same predictions as `new`, as nnU-Net would leave them."""
    folder = Location.parse(tmp_path_factory.mktemp("runs"))
    for name, shifts in (("old", OLD), ("new", NEW)):
        scores = [shifted_score(NAMES[index], shift, f"s{index // 2}") for index, shift in enumerate(shifts)]
        write_results(folder / name, [*scores, shifted_score(f"only {name}", 1)], title=name, headline_group="")
    for name, shift in zip(NAMES, NEW, strict=True):
        write_mask(box(shift), folder / f"masks/{name}.nii.gz")
        write_mask(box(), folder / f"references/{name}.nii.gz")
    (folder / "masks/summary.json").write_text('{"foreground_mean": {}}')
    return folder


@pytest.fixture(autouse=True)
def among_runs(runs, monkeypatch):
    monkeypatch.chdir(runs.path)


def test_differences_are_tested_by_subject_and_corrected_over_all_runs(capsys):
    assert run(["compare", "old", "new", "masks", "--reference", "references", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    new, masks = result["comparisons"]
    gains = ((OLD - NEW) / 10).reshape(6, 2).mean(axis=1)
    dsc = new["metrics"]["dsc"]

    assert (new["cases"], new["subjects"], masks["subjects"]) == (12, 6, 6)
    assert masks["metrics"]["dsc"] == dsc
    assert dsc["difference"] == pytest.approx(gains.mean())
    assert 0 < dsc["ci95"][0] < dsc["difference"] < dsc["ci95"][1]
    assert dsc["p_t"] == pytest.approx(stats.ttest_1samp(gains, 0).pvalue)
    assert dsc["p_wilcoxon"] == pytest.approx(2 / 2**6)
    tests = [test for each in (new, masks) for test in each["metrics"].values()]
    expected = multipletests([test["p_t"] for test in tests], method="holm")[1]
    assert [test["p_t_holm"] for test in tests] == pytest.approx(expected)
    assert [change["case"] for change in new["most_changed"][:2]] == [NAMES[0], "c11"]
    assert result["unpaired"]["new"] == ["only new", "only old"]


def test_names_stay_text_in_the_terminal_and_the_files(tmp_path, capsys):
    for _ in range(2):
        assert run(["compare", "old", "new", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr()
    assert NAMES[0] in printed.out and "+0.275" in printed.out
    assert "only new, only old" in printed.err
    assert html.escape(NAMES[0]) in (tmp_path / "comparison.html").read_text("utf-8")
    assert float(read_csv(Location.parse(tmp_path / "comparison.csv"))[0]["difference"]) == pytest.approx(0.275)


def test_a_users_file_is_not_overwritten(tmp_path):
    (tmp_path / "comparison.csv").write_text("theirs")
    assert run(["compare", "old", "new", "--out", str(tmp_path)]) == 1
    assert (tmp_path / "comparison.csv").read_text() == "theirs"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["old"], "two or more"), (["old", "./old"], "different"), (["old", "masks"], "--reference")],
)
def test_what_cannot_be_compared_is_refused(capsys, arguments, message):
    assert run(["compare", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_a_false_contour_counts_against_the_run_that_drew_it():
    quiet = [score_case(case(name), empty(), empty(), None) for name in "ab"]
    eager = [quiet[0], score_case(case("b"), empty(), box(), None)]
    (result,) = compare_results({"quiet": metrics_rows(quiet), "eager": metrics_rows(eager)}).model_dump()[
        "comparisons"
    ]
    assert (result["cases"], result["metrics"]["dsc"]["difference"]) == (1, -1)


def test_groups_stay_apart_and_other_references_are_noticed():
    trained = [shifted_score("a", 1, group="cross-validation"), shifted_score("b", 1, group="test")]
    evaluated = [shifted_score("a", 2), score_case(case("b"), box(0, slice(2, 6)), box(), None)]
    result = compare_results({"run": metrics_rows(trained), "other": metrics_rows(evaluated)}).model_dump()
    assert [each["group"] for each in result["comparisons"]] == ["cross-validation", "test"]
    assert result["other_references"] == {"other": ["b"]}


def test_too_few_subjects_get_no_interval():
    rows = {
        name: metrics_rows([shifted_score("a", shift), shifted_score("b", 2 * shift)])
        for name, shift in [("x", 1), ("y", 2)]
    }
    dsc = compare_results(rows).model_dump()["comparisons"][0]["metrics"]["dsc"]
    assert (dsc["difference"], dsc["ci95"]) == (pytest.approx(-0.15), None)
