import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import prostaray
from prostaray.cli.main import run
from prostaray.data.formats.images.writing import write_image, write_mask
from prostaray.data.formats.tables import read_csv, write_csv
from prostaray.geometry.image import AXIAL_AXES, Grid, Image
from prostaray.runs.model_files import load_model
from prostaray.storage.location import Location
from tests.data.dicom_files import write_segmentation, write_series, write_structure_set
from tests.data.images import save_segments
from tests.evaluation.scored import GRID, box, empty, scan

COMMAND = ["evaluate", "masks", "cases.csv", "--out", "out"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Three cases whose predictions have DSC 0.9, 0.8 and 0.7."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    here = Location.parse(tmp_path)
    for shift, name in enumerate("abc", 1):
        write_image(scan(seed=shift), here / f"scans/{name}_0000.nii.gz")
        write_mask(box(), here / f"references/{name}_segmentation.nii.gz")
        write_mask(box(shift), here / f"masks/{name}.nii.gz")
    rows = [
        {"case": n, "subject": n, "image": f"scans/{n}_0000.nii.gz", "mask": f"references/{n}_segmentation.nii.gz"}
        | {"split": "test" if n == "c" else "train"}
        for n in "abc"
    ]
    write_csv(rows, here / "cases.csv")
    return here


def summary():
    return json.loads(Location.parse("out/summary.json").read_bytes())


def dsc(region="whole"):
    rows = read_csv(Location.parse("out/metrics.csv"))
    return {row["case"]: row["dsc"] and round(float(row["dsc"]), 6) for row in rows if row["region"] == region}


def mlflow_runs(here):
    client = pytest.importorskip("mlflow").MlflowClient(f"sqlite:///{here}/out/mlflow/mlflow.db")
    return client.search_runs([client.get_experiment_by_name("prostaray").experiment_id])


def test_a_second_run_scores_only_what_changed_in_the_same_mlflow_run(here, capsys):
    assert run(COMMAND) == 0
    assert dsc() == {"a": 0.9, "b": 0.8, "c": 0.7}
    assert "DSC 0.800" in capsys.readouterr().out
    first = (here / "out/report.html").read_bytes()
    assert b"data:image/jpeg" in first

    assert run(COMMAND) == 0
    assert "Skipped 3 of 3" in capsys.readouterr().err
    assert (here / "out/report.html").read_bytes() == first

    write_mask(box(4), here / "masks/a.nii.gz")
    assert run(COMMAND) == 0
    assert "Skipped 2 of 3" in capsys.readouterr().err
    assert [each.data.metrics["dsc"] for each in mlflow_runs(here)] == pytest.approx([0.7])

    assert run([*COMMAND, "--split", "test"]) == 0
    assert (dsc(), summary()["without_reference"], len(mlflow_runs(here))) == ({"c": 0.7}, [], 2)


def test_a_missing_prediction_is_a_miss_and_a_stray_one_is_listed(here, capsys):
    (here / "masks/c.nii.gz").delete()
    write_mask(box(), here / "masks/z.nii.gz")
    assert run(["evaluate", "masks", "references", "--out", "out"]) == 0
    assert dsc() == {"a": 0.9, "b": 0.8, "c": 0}
    assert (summary()["without_prediction"], summary()["without_reference"]) == (["c"], ["z"])
    assert "scored as a miss (1): c." in capsys.readouterr().err


def test_bad_predictions_are_misses_and_the_rest_is_finished(here, capsys):
    (here / "masks/a.nii.gz").write_bytes(b"not an image")
    write_mask(box(grid=replace(GRID, spacing_mm=np.array([3, 0.7, 0.7]))), here / "masks/b.nii.gz")
    (here / "scans/c_0000.nii.gz").delete()
    assert run(COMMAND) == 1
    assert dsc() == {"a": 0, "b": 0, "c": 0.7}
    errors = capsys.readouterr().err
    assert all(text in errors for text in (str(Path("masks/a.nii.gz")), "another grid", "c_0000.nii.gz does not exist"))


def test_an_unreadable_reference_is_named_in_the_report(here):
    (here / "references/a_segmentation.nii.gz").write_bytes(b"")
    assert run(COMMAND) == 1
    assert (dsc(), summary()["unreadable_reference"]) == ({"b": 0.8, "c": 0.7}, ["a"])
    assert b"the means lack these cases (1): a." in (here / "out/report.html").read_bytes()


def test_two_files_are_aligned_by_geometry_even_if_the_reference_is_a_crop(here):
    crop = replace(GRID, shape=(9, 10, 10), origin_mm=GRID.to_patient(np.array([2, 10, 10])))
    write_mask(Image(np.ones(crop.shape, bool), crop), here / "truth.nrrd")
    write_mask(box(2).reordered(AXIAL_AXES[:, ::-1] * -1), here / "turned.mha")
    assert run(["evaluate", "turned.mha", "truth.nrrd", "--out", "out"]) == 0
    assert dsc() == {"truth": 0.8}


def test_the_references_labels_do_not_empty_a_binary_prediction(here):
    zones = box().voxels * 2 + box(10).voxels
    write_image(Image(zones.astype(np.float32), GRID), here / "zones.nii.gz")
    assert run(["evaluate", "masks/a.nii.gz", "zones.nii.gz", "--labels", "2", "--out", "out"]) == 0
    assert dsc() == {"zones": 0.9}


def test_single_images_with_positions_get_their_sections(here):
    grid = Grid((1, 32, 32), np.ones(3), in_patient_frame=False, slice_step_known=False, stored_as_2d=True)
    rows = []
    for name, position, shift in (("p", 15, 1), ("q", 5, 2), ("r", 10, 3), ("s", 0, None)):
        write_image(scan(grid), here / f"{name}.nii.gz")
        write_mask(empty(grid) if shift is None else box(0, 0, grid), here / f"{name}_gt.png")
        write_mask(empty(grid) if shift is None else box(shift, 0, grid), here / f"slices/{name}.png")
        files = {"image": f"{name}.nii.gz", "mask": f"{name}_gt.png"}
        rows.append({"case": name, "subject": "one", **files, "position": position, "spacing_mm": 0.5})
    write_csv(rows, here / "sweep.csv")
    assert run(["evaluate", "slices", "sweep.csv", "--out", "out"]) == 0
    assert (dsc("base"), dsc("mid"), dsc("apex")) == ({"q": 0.8}, {"r": 0.7}, {"p": 0.9})
    assert summary()["groups"]["all"]["rightly_empty"] == 1


def test_segments_table_and_the_model_tell_of_training_cases(here, stored_model, capsys):
    row = {"output": "/moved/a.nii.gz", "review_reasons": "cut off; small", "trained_on": "true"}
    write_csv([row], here / "masks/results.csv")
    model = load_model(Location.parse(stored_model))
    replace(model, trained_on=frozenset({scan(seed=3).digest()})).save(here / "model")
    assert run([*COMMAND, "--model", "model"]) == 0
    assert summary()["trained_on"] == ["a", "c"]
    assert "was trained on" in capsys.readouterr().err
    assert read_csv(here / "out/metrics.csv")[0]["review_reasons"] == "cut off; small"


@pytest.mark.parametrize("name", ["config.json", "summary.json", "metrics.csv"])
def test_a_run_or_another_tools_results_are_not_overwritten(here, capsys, name):
    (here / "out" / name).write_text("theirs")
    assert run(COMMAND) == 1
    assert "Choose another --out" in capsys.readouterr().err
    assert [(file.name, file.read_bytes()) for file in (here / "out").files()] == [(name, b"theirs")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "cases.csv"], "does not exist"),
        (["masks/a.nii.gz", "cases.csv"], "Give two mask files"),
        (["others", "cases.csv"], "Name each mask after its case"),
        (["masks", "cases.csv", "--split", "calibration"], "no case with a mask and the split"),
        (["masks", "references", "--model", "model"], "by their scans"),
    ],
)
def test_what_cannot_be_paired_is_refused_before_anything_is_written(here, capsys, arguments, message):
    write_mask(box(), here / "others/z.nii.gz")
    assert run(["evaluate", *arguments, "--out", "out"]) == 1
    assert message in capsys.readouterr().err
    assert not (here / "out").exists()


def test_a_cases_own_files_are_never_its_prediction(here, capsys):
    for name in "abc":
        shutil.copy(f"scans/{name}_0000.nii.gz", f"references/{name}.nii.gz")
    assert run(["evaluate", "references", "references", "--out", "out"]) == 1
    assert "apart from the cases' own files" in capsys.readouterr().err
    assert run(["evaluate", ".", "cases.csv", "--out", "out"]) == 0
    assert dsc() == {"a": 0.9, "b": 0.8, "c": 0.7}
    write_mask(box(), here / "masks/a_gt.nii.gz")
    assert run(COMMAND) == 1
    assert "could both be the prediction of case a" in capsys.readouterr().err


@pytest.mark.parametrize("option", [["--structure", "SV"], ["--labels", "2"]])
def test_the_chosen_structure_is_chosen_in_the_prediction_too(here, option):
    voxels, segments = box().voxels + 2 * box(10).voxels, [("Prostate", 0, 1), ("SV", 0, 2)]
    save_segments(segments, [voxels], GRID, Path("truth.seg.nrrd"))
    save_segments([("SV", 0, 1), ("Prostate", 0, 2)], [(3 - voxels) % 3], GRID, Path("other.seg.nrrd"))
    assert run(["evaluate", "other.seg.nrrd", "truth.seg.nrrd", "--out", "out", *option]) == 0
    assert (dsc(), summary()["identical"]) == ({"truth": 1}, ["truth"])
    assert (
        "truth.seg.nrrd, &#39;SV&#39;<br>Prediction: other.seg.nrrd, &#39;SV&#39;"
        in Path("out/report.html").read_text()
    )


def test_other_programs_dicom_predictions_are_found_by_name_folder_or_series(here):
    places = {"a": "a.dcm", "b": "b/deep/RS", "c": "RS.1.2.3.dcm", "d": "SEG0001"}
    for shift, (name, place) in enumerate(places.items(), 1):
        study = Path("pacs", name)
        write_series(scan(seed=shift), study)
        write_structure_set({"Prostate": box()}, study, study / "rs.dcm")
        if name == "d":
            write_segmentation(box(shift).voxels, study, Path("theirs", place))
        else:
            write_structure_set({"Prostate": box(shift), "Bladder": box(10)}, study, Path("theirs", place))
    write_mask(box(), here / "theirs/stray.nii.gz")
    assert run(["evaluate", "theirs", "pacs", "--out", "out"]) == 0
    assert (dsc(), summary()["without_reference"]) == ({"a": 0.9, "b": 0.8, "c": 0.7, "d": 0.6}, ["stray"])


@pytest.mark.parametrize("told_by", ["header", "record"])
def test_our_own_mask_is_a_reference_only_if_it_is_named_and_then_the_report_says_so(
    here, segment, capsys, monkeypatch, told_by
):
    if told_by == "record":
        monkeypatch.setattr("prostaray.data.formats.images.writing.model_note", lambda voxels: "")
    write_image(Image(box().voxels * np.float32(900), GRID), here / "layout/a.nii.gz")
    assert segment("layout/a.nii.gz --out layout/a_segmentation.nii.gz")[0] == 0
    if told_by == "header":
        shutil.rmtree("layout/.prostaray")  # as for a copy: its header still says so
    assert run(["evaluate", "masks", "layout", "--out", "out"]) == 1
    assert "own unreviewed output" in capsys.readouterr().err
    Path("named.csv").write_text("image,mask\nlayout/a.nii.gz,layout/a_segmentation.nii.gz\n")
    assert run(["evaluate", "masks", "named.csv", "--out", "out"]) == 0
    assert summary()["reference_by_model"] == ["a"] and "not in the headline" in Path("out/report.html").read_text()
    write_mask(box(1), here / "layout/a_segmentation.nii.gz")
    assert run(["evaluate", "masks", "layout", "--out", "out"]) == 0


def test_only_site_fold_and_split_group_a_report_unless_the_user_asks(here, capsys):
    rows = [row | {"site": row["split"], "Coil type": row["split"]} for row in read_csv(here / "cases.csv")]
    write_csv(rows, here / "cases.csv")
    assert run(COMMAND) == 0
    assert list(summary()["groups"]["all"]["columns"]) == ["site", "split"]
    assert run([*COMMAND, "--group-by", "Coil Type"]) == 0
    assert summary()["groups"]["all"]["columns"]["coil_type"]["train"]["dsc"]["mean"] == pytest.approx(0.85)
    assert run([*COMMAND, "--group-by", "coil"]) == 1
    assert "no column `coil`" in capsys.readouterr().err


def test_the_reports_tables_and_figures_are_files_and_the_surface_dice_takes_a_tolerance(here):
    assert run([*COMMAND, "--surface-tolerance-mm", "0.3", "--group-by", "split"]) == 0
    rows = [row for row in read_csv(here / "out/metrics.csv") if row["region"] == "whole"]
    strict, usual = ([float(row[f"surface_dice_{mm}mm"]) for row in rows] for mm in (0.3, 2))
    assert all(0 < own < other for own, other in zip(strict, usual, strict=True))
    assert "Surface Dice, 0.3 mm" in Path("out/report.html").read_text("utf-8")
    table = {(row["region"], row["metric"]): row for row in read_csv(here / "out/report-files/table-regions.csv")}
    assert float(table["whole", "surface_dice_0.3mm"]["mean"]) == pytest.approx(np.mean(strict))
    assert float(table["whole", "dsc"]["mean"]) == summary()["headline"]["dsc"]
    figures = sorted(Path("out/report-files").glob("*.svg"))
    assert len(figures) == 6 and all(ElementTree.parse(file).getroot().tag.endswith("svg") for file in figures)
    text = Path("out/report-files/methods.md").read_text("utf-8")
    assert "surface Dice at 2 and 0.3 mm" in text and f"mean DSC was {summary()['headline']['dsc']:.3f}" in text
    shutil.copytree("out", "again")
    assert "surface_dice_0.3mm" in prostaray.compare(["out", "again"], out="compared").comparisons[0].metrics
    assert run([*COMMAND, "--surface-tolerance-mm", "0"]) == 1
