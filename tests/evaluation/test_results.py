import json
import math

import pytest
from pyarrow import parquet

from prostaray.data.formats.tables import read_csv
from prostaray.errors import InputError
from prostaray.evaluation.results import headline_lines, read_metrics, write_results
from prostaray.evaluation.scoring import score_case
from prostaray.evaluation.summary import levels_by_column, summarise_group
from prostaray.runs.summary import read_summary
from prostaray.storage.location import Location
from tests.evaluation.scored import box, case, empty, shifted_score


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = Location.parse(tmp_path_factory.mktemp("results"))
    scores = [
        shifted_score("007", 1, group="cross-validation", site="A"),
        shifted_score("=1+1", 3, group="cross-validation", site="A", reasons=["cut off", "small"]),
        shifted_score("missed", None, group="cross-validation", site="B"),
        score_case(case("no gland", site="B"), empty(), empty(), None, group="cross-validation"),
        shifted_score("held out", 0, group="test"),
    ]
    write_results(
        folder, scores, title="Boxes", headline_group="cross-validation", extra={"tuning": {"seconds": math.nan}}
    )
    return folder


def test_a_miss_is_inside_the_means_and_a_rightly_empty_case_and_other_groups_are_not(folder):
    summary = read_summary(folder).model_dump()
    group = summary["groups"]["cross-validation"]
    assert summary["headline"]["dsc"] == pytest.approx((0.9 + 0.7 + 0) / 3)
    assert summary["headline"]["abs_rvd"] == pytest.approx(100 / 3)
    assert [group[count] for count in ("cases", "missed", "rightly_empty", "needs_review")] == [4, 1, 1, 1]
    assert group["columns"]["site"]["A"]["dsc"]["mean"] == pytest.approx(0.8)
    assert summary["groups"]["test"]["regions"]["whole"]["dsc"]["mean"] == 1
    first, second = headline_lines(read_summary(folder))
    assert first.startswith("Cross-validation, 4 cases: DSC 0.533") and "1 missed" in first
    assert second.startswith("Test, 1 case: DSC 1.000")


def test_the_summary_is_strict_json(folder):
    assert json.loads((folder / "summary.json").read_bytes(), parse_constant=pytest.fail)["tuning"] == {"seconds": None}


def test_both_tables_have_a_row_for_each_case_and_region_and_names_stay_text(folder):
    rows, table = read_csv(folder / "metrics.csv"), parquet.read_table(str(folder / "metrics.parquet"))
    assert list(rows[0])[:8] == ["case", "region", "dsc", "abd_mm", "hd95_mm", "hd_mm", "rvd", "surface_dice_2mm"]
    assert [(row["case"], row["region"]) for row in rows[:4]] == [("007", r) for r in ("whole", "base", "mid", "apex")]
    assert [row["case"] for row in rows] == table["case"].to_pylist()
    assert [float(row["dsc"]) if row["dsc"] else None for row in rows] == table["dsc"].to_pylist()
    assert len(rows) == 20
    assert b"\n'=1+1," in (folder / "metrics.csv").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"), [('{"format_version": 2}', "Upgrade"), ("{", "damaged"), ("[]", "damaged")]
)
def test_a_later_or_damaged_summary_is_refused(tmp_path, content, message):
    (tmp_path / "summary.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_metrics(Location.parse(tmp_path))


def test_numbers_are_grouped_by_quartile():
    scores = [shifted_score(f"c{n}", None, age=str(50 + n), coil="xy"[n % 2]) for n in range(16)]
    levels = levels_by_column(scores)
    assert list(levels) == ["age", "coil"]
    assert {level: len(members) for level, members in levels["age"].items()} == dict.fromkeys(
        ["≤ 53", "53 to 57", "57 to 61", "> 61"], 4
    )


def test_volume_agreement_of_masks_that_are_each_one_slice_too_long():
    scores = [score_case(case(str(n)), box(0, slice(0, n)), box(0, slice(0, n + 1)), None) for n in (4, 6, 8)]
    agreement = summarise_group(scores)["volume_agreement"]
    assert [agreement["bias_ml"], *agreement["limits_of_agreement_ml"]] == pytest.approx([0.075] * 3)
    assert agreement["concordance"] == pytest.approx(16 / 19)
