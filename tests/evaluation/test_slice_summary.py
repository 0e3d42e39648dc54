import numpy as np
import pytest
from scipy import stats

from prostaray.data.formats.tables import read_csv
from prostaray.evaluation.results import headline_lines, write_results
from prostaray.evaluation.slices.scoring import SliceExample, UltrasoundResults, score_slices
from prostaray.evaluation.slices.summary import summarise_slices
from prostaray.geometry.regions import sections
from prostaray.storage.location import Location
from tests.evaluation.scored import box, case, scan, shifted_score

ENSEMBLE_SHIFTS = (2, 3, 6)


@pytest.fixture(scope="module")
def rows():
    """Nine slices with a gland and three without, of which the U-Net contours one."""
    named = sections(box().voxels.any(axis=(1, 2)))
    refined = [section == "apex" for section in named]
    rows = []
    for index, shift in enumerate(ENSEMBLE_SHIFTS):
        masks = {"U-Net": box(5, slice(1, 11)), "one CNN": box(4), "ensemble": box(shift), "full": box(1)}
        rows += score_slices(case(f"sweep {index}"), box(), masks, refined, named)
    return rows


def test_the_tables_hold_slices_with_a_gland_by_section(rows):
    summary = summarise_slices(UltrasoundResults(rows))
    ensemble = summary["methods"]["ensemble"]
    hd_mm = np.repeat(ENSEMBLE_SHIFTS, 9) * 0.5
    assert {name: each["n"] for name, each in ensemble.items()} == {
        "all": 27,
        "base": 9,
        "mid": 9,
        "apex": 9,
        "refined": 9,
    }
    assert ensemble["all"]["dsc"] == pytest.approx(1 - 11 / 30)
    assert ensemble["all"]["hd_sd_mm"] == pytest.approx(hd_mm.std(ddof=1))
    assert ensemble["all"]["hd_p95_across_images_mm"] == 3
    assert summary["gland_free"]["U-Net"] == {"slices": 9, "contoured": 3, "share_contoured": pytest.approx(1 / 3)}
    assert summary["gland_free"]["full"]["share_contoured"] == 0


def test_the_shape_fit_is_tested_on_refined_images_by_image_and_by_subject(rows):
    (test,) = [
        each for each in summarise_slices(UltrasoundResults(rows))["paired_tests"] if each["images"] == "refined"
    ]
    before = np.array(ENSEMBLE_SHIFTS) * 0.5
    assert (test["method"], test["against"], test["n"], test["subjects"]) == ("full", "ensemble", 9, 3)
    assert test["hd_mm"]["difference"] == pytest.approx(0.5 - before.mean())
    assert test["hd_mm"]["p_by_subject"] == pytest.approx(stats.ttest_rel([0.5] * 3, before).pvalue)
    assert test["hd_mm"]["p_by_image"] == pytest.approx(stats.ttest_rel([0.5] * 9, before.repeat(3)).pvalue)


def test_the_report_and_slices_table_show_all_of_it(rows, tmp_path):
    image, gland = scan().voxels[5], box().voxels[5]
    results = UltrasoundResults(
        rows,
        neighbours=[(image, [(image, 0.25)])],
        examples=[SliceExample("hard", "sweep 0", image, (0.5, 0.5), gland, image, {"full": gland}, 0.875)],
        explained_variance={"mid": np.float32(0.975)},
        tuned={"modes": np.int64(4)},
        fold_scores={0: 0.912},
    )
    folder = Location.parse(tmp_path)
    summary = write_results(folder, [shifted_score("sweep 0", 1)], title="", headline_group="", ultrasound=results)
    page = (tmp_path / "report.html").read_text()
    for shown in (
        "Against the baselines",
        "refined images alone",
        "affinity 0.25",
        "agreement 0.875",
        "97.5%",
        "33.3%",
    ):
        assert shown in page
    assert summary.ultrasound["optimistic_fold_dsc"] == {"0": 0.912}
    assert "95th percentile of HD across images 0.50 mm" in headline_lines(summary)[-1]
    assert len(read_csv(folder / "slices.csv")) == 3 * 12 * 4
