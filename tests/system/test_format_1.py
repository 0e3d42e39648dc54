"""What release 0.1.0 stored opens whole. tests/stored/make_format_1.py says how the archive was made."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pytest
import SimpleITK as sitk

import prostaray
from prostaray.data.formats.tables import read_csv
from prostaray.distributed.cluster import own_cluster
from prostaray.errors import InputError
from prostaray.geometry.metrics import dice
from prostaray.runs.model_files import load_model
from tests.clusters import ROOT, embedded_store, mlflow_runs, saved_steps
from tests.data.images import at

pytestmark = pytest.mark.usefixtures("cluster", "stored")
SMALL = {"folds": 2, "tuning.trials": 2}


@pytest.fixture(scope="module")
def cluster():
    with own_cluster():
        yield


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/stored/format-1.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def voxels(file):
    return sitk.GetArrayFromImage(sitk.ReadImage(file))


def test_a_finished_run_stays_as_it_is_loads_from_mlflow_and_tunes(tmp_path, capsys, monkeypatch):
    before, run_id = (
        json.loads(Path("mr/summary.json").read_text()),
        mlflow_runs(embedded_store(tmp_path / "mr"))[1]["train mr"].info.run_id,
    )
    summary = prostaray.train(
        "mr", "data/mr.csv", "mr", preset="tiny", set={"folds": 2, "mr.cascade.widths": [8, 16, 16, 16]}
    )
    assert summary.headline == before["headline"] and "finished already" in (said := capsys.readouterr().err)
    assert "took further scans of a patient for other patients: mr1" in said
    with pytest.raises(InputError, match=r"stiffness: was 2\.0, is now 0\.5"):
        prostaray.train("mr", "data/mr.csv", "mr", set={"folds": 2, "mr.adaptation.stiffness": 0.5})

    client, runs = mlflow_runs(embedded_store(tmp_path / "mr"))
    assert (
        runs["train mr"].data.metrics["dsc"] == before["headline"]["dsc"]
        and "gland loss" in runs["fold 0"].data.metrics
    )
    assert "Secretson" in json.dumps(before)
    assert "Secretson" not in Path(client.download_artifacts(runs["train mr"].info.run_id, "summary.json")).read_text()
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", embedded_store(tmp_path / "mr"))
        for own in (run_id, runs["train mr"].info.run_id):
            assert repr(prostaray.load(f"runs:/{own}/model")) == repr(prostaray.load("mr"))

    weights = Path("mr/model/model.safetensors").read_bytes()
    tuned = prostaray.tune("mr", trials=3, confidence=0, objective="dsc", data="data/mr.csv")
    assert tuned.tuning["results"][0]["dsc"] == pytest.approx(before["headline"]["dsc"], abs=0.02)
    assert json.loads(Path("mr/model/model.json").read_text())["settings"]["refinement"] == tuned.tuning["chosen"]
    assert Path("mr/model/model.safetensors").read_bytes() == weights
    assert "Secretson" not in Path("mr/report.html").read_text()


def test_an_interrupted_fine_tuning_goes_on_from_its_checkpoints(capsys):
    assert 0 < max(saved_steps(Path("interrupted")).get(f"fold{fold}", 0) for fold in range(2)) < 300
    affinity = saved_steps(Path("interrupted"))["affinity"]
    settings = SMALL | {"trus.network.schedule.steps": 300}
    summary = prostaray.train("trus", "data/trus.csv", "interrupted", preset="tiny", set=settings, from_="trus")
    assert "Going on with" in capsys.readouterr().err and summary.headline["dsc"] > 0.7
    assert saved_steps(Path("interrupted")) == {"affinity": affinity, "fold0": 300, "fold1": 300}
    assert prostaray.compare(["trus", "interrupted"]).comparisons[0].cases == summary.groups["test"].cases


def test_an_ultrasound_run_tunes_and_its_own_logged_model_still_runs(monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))  # loading adds the model's copy of the source
    (prediction,) = Path("trus/predictions").iterdir()
    scan = sitk.ReadImage(f"data/{prediction.name}")
    logged = mlflow.pyfunc.load_model(str(next(Path("trus/mlflow").rglob("MLmodel")).parent))
    assert dice(sitk.GetArrayFromImage(logged.predict(scan)), voxels(prediction)) > 0.97  # processors round otherwise
    assert len(prostaray.tune("trus", trials=3, data="data/trus.csv").tuning["results"]) > 1


def test_an_output_folder_keeps_its_results_and_its_corrections():
    rows = {row["case"]: row for row in read_csv(at("masks/results.csv"))}
    mask = sitk.ReadImage("masks/mr1.nii.gz")
    sitk.WriteImage(sitk.BinaryErode(mask), "masks/mr1.nii.gz")
    corrected = Path("masks/mr1.nii.gz").read_bytes()
    results = prostaray.segment("data/mr.csv", "masks", model="mr")
    assert [result.status == "corrected" for result in results] == [False, True, False, False]
    assert Path("masks/mr1.nii.gz").read_bytes() == corrected
    assert results[1].volume_ml == pytest.approx(
        voxels("masks/mr1.nii.gz").sum() * np.prod(mask.GetSpacing()) / 1000, abs=1e-3
    )
    assert results[0].volume_ml == pytest.approx(float(rows["mr0"]["volume_ml"]), rel=0.03)
    assert [row["case"] for row in read_csv(at("masks/results.csv"))] == list(rows)
    assert not list(Path("masks/.prostaray").glob("*.json"))


def test_an_evaluation_compares_and_is_made_again():
    before = json.loads(Path("evaluation/summary.json").read_text())
    assert prostaray.compare(["mr", "evaluation"]).comparisons[0].metrics["dsc"].run == pytest.approx(
        before["headline"]["dsc"]
    )
    summary = prostaray.evaluate("masks", "data/mr.csv", "evaluation")
    assert summary.headline == pytest.approx(before["headline"]) and summary.trained_on == before["trained_on"] != []


def test_a_model_is_the_same_after_it_is_saved_in_format_2():
    model = load_model(at("mr"))
    model.save(at("saved"))
    assert json.loads(Path("saved/model.json").read_text())["format_version"] == 2
    assert load_model(at("saved")).fingerprint == model.fingerprint
    review = replace(model.specification.review, min_agreement=0.5)
    assert replace(model, specification=replace(model.specification, review=review)).fingerprint != model.fingerprint
