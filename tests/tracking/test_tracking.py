import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import mlflow
import numpy as np
import pytest
import SimpleITK as sitk
from mlflow import MlflowClient
from pyarrow import fs

import prostaray
from prostaray.data.options import ReadOptions
from prostaray.errors import InputError
from prostaray.evaluation.results import write_results
from prostaray.jobs.loaded_model import open_model
from prostaray.models.methods import METHODS
from prostaray.runs.run_folder import DataRecord, RunFolder, RunRecord
from prostaray.storage import location as storage
from prostaray.storage.location import Location
from prostaray.tracking import background
from prostaray.tracking.background import tracking
from prostaray.tracking.model import LIBRARIES, fetch_model
from prostaray.tracking.store import sqlite_uri
from prostaray.training.state import State
from tests.clusters import ROOT
from tests.evaluation.scored import shifted_score
from tests.servers import free_port, mlflow_server, wait_until

CURVE = [(step, 1 / (step + 1)) for step in range(6)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as running:
        yield running


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    yield
    assert not list((tmp_path / "cwd").iterdir())
    assert mlflow.active_run() is None


@pytest.fixture
def client(server, request, monkeypatch):
    """Of the server, which the tracker is pointed at, with an experiment for this test alone."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", request.node.name)
    return MlflowClient(server.url)


@pytest.fixture
def folder(tmp_path):
    return finished(Location.parse(tmp_path / "run 100% é?"))


def record(folder, finished, **settings):
    data = DataRecord(address="s3://data?secret_key=hunter2", options=ReadOptions(), fingerprint="", cases={})
    own = RunRecord(
        method="mr",
        settings=settings,
        specification=METHODS["mr"].specification(),
        preset="cpu",
        versions={},
        data=data,
    )
    RunFolder(folder).write_record(own.model_copy(update={"finished": finished}))
    return folder


def trained_to(folder, steps):
    for fold in range(2):
        RunFolder(folder).checkpoints.save(f"fold{fold}", steps, State(curves={"loss": CURVE[:steps]}).to_bytes())


def finished(folder):
    trained_to(folder, 6)
    folds = {fold: {"dsc (whole)": np.float32(0.5), "undefined": float("nan")} for fold in range(2)}
    tuning = {"objective": "hd", "results": [{"modes": 5, "dsc": 0.8, "hd_mm": 2.0, "hd_tail_mm": 3.0}]}
    write_results(
        folder, [shifted_score("a", 1)], title="", headline_group="", extra={"folds": folds, "tuning": tuning}
    )
    return record(folder, finished=True)


def embedded(folder):
    return MlflowClient(sqlite_uri(Path(folder.path, "mlflow/mlflow.db")))


def runs_of(client):
    experiment = client.get_experiment_by_name(os.environ.get("MLFLOW_EXPERIMENT_NAME", "prostaray"))
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    by_name = {run.info.run_name.removesuffix(" mr"): run for run in runs}
    assert len(by_name) == len(runs)
    return by_name


def curve_of(client, run):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, "loss"))


def artifacts_of(client):
    return {file.path for file in client.list_artifacts(runs_of(client)["train"].info.run_id) if not file.is_dir}


def train(folder, model="", **options):
    if model:
        (folder / "model/model.json").write_text(model)
    with tracking(folder, **options):
        pass


def assert_complete(client):
    runs = runs_of(client)
    parent = runs.pop("train")
    assert sorted(runs) == ["fold 0", "fold 1", "trial 0"]
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {parent.info.run_id}
    assert {run.info.status for run in (parent, *runs.values())} == {"FINISHED"}
    assert parent.data.params.items() > {("mr.cascade.widths", "[16, 32, 64, 96]"), ("seed", "0"), ("preset", "cpu")}
    assert [point.value for point in client.get_metric_history(parent.info.run_id, "dsc")] == [0.9]
    assert curve_of(client, runs["fold 0"]) == curve_of(client, runs["fold 1"]) == CURVE
    assert runs["fold 1"].data.metrics.keys() == {"loss", "dsc _whole_"}
    assert {"config.json", "metrics.csv", "summary.json"} <= artifacts_of(client)


def test_an_interrupted_run_goes_on_in_the_embedded_store_silently(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(background, "INTERRUPTED_WAIT_S", 60)
    environment, folder = dict(os.environ), record(Location.parse(tmp_path / "run"), finished=False)
    with pytest.raises(KeyboardInterrupt), tracking(folder):
        trained_to(folder, 3)
        raise KeyboardInterrupt
    runs = runs_of(embedded(folder))
    assert (runs["train"].info.status, curve_of(embedded(folder), runs["fold 0"])) == ("KILLED", CURVE[:3])
    finished(folder)
    capfd.readouterr()
    for _ in range(2):
        train(folder)
        assert capfd.readouterr() == ("", "")
        assert_complete(embedded(folder))
    assert "report.html" in artifacts_of(embedded(folder))
    assert dict(os.environ) == environment
    assert not mlflow.is_tracking_uri_set()


@pytest.mark.parametrize("call", ["create_run", "log_batch", "set_tag", "finalize_logged_model"])
def test_a_call_that_arrived_unacknowledged_is_not_repeated(folder, monkeypatch, call):
    """What a kill leaves: the store has changed, and the tracker never heard so."""
    original = getattr(MlflowClient, call)

    def cut_off(*arguments, **options):
        original(*arguments, **options)
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, call, cut_off)
        train(folder, model="first" * (call == "finalize_logged_model"))
    train(folder)
    assert_complete(embedded(folder))
    assert len(runs_of(embedded(folder))["train"].outputs.model_outputs) == (call == "finalize_logged_model")


def test_a_moved_folder_serves_its_registered_model_and_is_logged_anew(folder, tmp_path, monkeypatch):
    train(folder, model="first")
    client = embedded(folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    run_id, (logged,) = runs_of(client)["train"].info.run_id, client.search_logged_models(["1"])
    client.create_model_version(client.create_registered_model("kept").name, logged.model_uri, model_id=logged.model_id)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    moved = Location.parse(shutil.move(folder.path, tmp_path / "moved"))
    train(moved)
    assert_complete(embedded(moved))
    assert not folder.exists()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", embedded(moved).tracking_uri)
    for uri in ("models:/kept/1", f"runs:/{run_id}/model"):
        with fetch_model(uri) as fetched:
            assert (fetched / "model.json").read_text() == "first"


@pytest.mark.parametrize("call", ["log_artifacts", "create_logged_model", "log_model_artifacts"])
def test_a_failed_upload_leaves_every_run_finished_with_its_figures(folder, client, monkeypatch, capfd, call):
    def refuse(*_, **__):
        raise ModuleNotFoundError("No module named 'boto3'")

    monkeypatch.setattr(MlflowClient, call, refuse)
    train(folder, model="first")
    assert "boto3" in capfd.readouterr().err
    assert {run.info.status for run in runs_of(client).values()} == {"FINISHED"}
    assert runs_of(client)["trial 0"].data.metrics["hd_mm"] == 2


def test_a_folder_in_an_object_store_holds_its_own_mlflow_store(tmp_path, monkeypatch):
    bucket = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    local = finished(Location.parse(tmp_path / "bucket/run"))
    monkeypatch.setattr(storage, "_file_system", lambda _, name, __: (bucket, name))
    monkeypatch.setattr(Location, "_take", lambda self, path: move(path, tmp_path / self.path))
    for _ in range(2):
        train(Location.parse("s3://bucket/run"))
    assert runs_of(embedded(local))["train"].info.artifact_uri.startswith("s3://bucket/run/mlflow/artifacts/")
    train(local)
    assert_complete(embedded(local))


def move(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)


def test_a_later_command_that_fails_leaves_the_run_finished_and_its_parameters_alone(folder):
    train(folder)
    with pytest.raises(InputError), tracking(record(folder, finished=True, seed=1)):
        raise InputError
    assert_complete(embedded(folder))
    assert runs_of(embedded(folder))["train"].data.tags["changed.seed"] == "1"


def test_pictures_reach_a_server_only_on_request(folder, client, capfd):
    train(folder)
    assert capfd.readouterr() == ("", "")
    assert_complete(client)
    assert "report.html" not in artifacts_of(client)
    assert not (folder / "mlflow/mlflow.db").exists()
    assert (
        "hunter2"
        not in Path(client.download_artifacts(runs_of(client)["train"].info.run_id, "config.json")).read_text()
    )
    train(folder, send_pictures=True)
    assert "report.html" in artifacts_of(client)


def test_a_server_that_stops_answering_is_caught_up_when_it_is_back(tmp_path, server, client, monkeypatch, capfd):
    monkeypatch.setattr(background, "EVERY_S", 0.2)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3")
    with tracking(folder := record(Location.parse(tmp_path / "run"), finished=False)):
        trained_to(folder, 2)
        wait_until(lambda: "fold 0" in runs_of(client), "the first points")
        with server.frozen():
            trained_to(folder, 6)
            wait_until(lambda: "cannot log to MLflow" in capfd.readouterr().err, "a request to time out")
        wait_until(lambda: curve_of(client, runs_of(client)["fold 0"]) == CURVE, "the server to be found again")


def test_a_record_made_without_the_server_is_sent_by_the_next_command(folder, client, monkeypatch, capfd):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
        train(folder)
    warnings = capfd.readouterr().err
    assert len(warnings.splitlines()) == 2 and "same command again" in warnings and "hunter2" not in warnings
    train(folder)
    assert_complete(client)


def test_a_registered_version_stays_as_it_was_when_the_model_changes(folder, client):
    train(folder, model="first")
    address = f"runs:/{runs_of(client)['train'].info.run_id}/model"
    mlflow.register_model(address, "kept")
    train(folder, model="second")
    for uri, content in (("models:/kept/1", "first"), (address, "second")):
        with fetch_model(uri) as fetched:
            assert (fetched / "model.json").read_text() == content
    with pytest.raises(InputError, match="Cannot fetch models:/kept/9"), fetch_model("models:/kept/9"):
        pass


def test_the_logged_ensemble_runs_through_pyfunc_and_from_the_registry(folder, client, stored_model, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading adds the model's copy of the source
    shutil.copytree(stored_model, (folder / "model").path)
    train(folder)
    mlflow.register_model(f"runs:/{runs_of(client)['train'].info.run_id}/model", "prostate")
    assert open_model("models:/prostate/1").fingerprint == open_model(str(stored_model)).fingerprint

    z, y, x = np.ogrid[-30:30:3, -48:48:1.5, -48:48:1.5]
    voxels = (100 + 100 * (x**2 + y**2 + z**2 < 20**2) + np.random.default_rng(0).normal(0, 9, (20, 64, 64))).astype(
        "f4"
    )
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((1.5, 1.5, 3))
    expected = sitk.GetArrayFromImage(prostaray.load(stored_model).segment(image))
    model = mlflow.pyfunc.load_model("models:/prostate/1")
    assert np.array_equal(sitk.GetArrayFromImage(model.predict(image)), expected)
    assert np.array_equal(model.predict({"voxels": voxels, "spacing_mm": (1.5, 1.5, 3)}), expected)

    with fetch_model("models:/prostate/1") as fetched:
        files = fetched.parents[1]
        assert not list(files.rglob("*.pkl"))
        assert "+cpu" not in (files / "requirements.txt").read_text()
        assert json.loads((fetched / "model.json").read_text())["format_version"] == 2


def test_the_logged_ensemble_needs_no_library_beyond_its_requirements(stored_model):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    left_out = {re.match(r"[\w-]+", line)[0] for line in declared} - {*LIBRARIES, "pillow", "pyyaml"}  # theirs
    code = f"""
import sys
sys.modules.update(dict.fromkeys({left_out}))
import prostaray, prostaray.data.formats.images.itk, prostaray.data.phantoms
scan = prostaray.data.formats.images.itk.to_itk(prostaray.data.phantoms.mr_phantom(0)[0])
print(prostaray.load("{stored_model}").analyse(scan).mask.voxels.any())
"""
    assert "ray" in left_out
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"


def test_fetching_runs_nothing_and_refuses_another_kind_of_model(folder, client, tmp_path):
    train(folder)
    run_id = runs_of(client)["train"].info.run_id
    client.log_text(run_id, "flavors: {python_function: {loader_module: model}}", "other/MLmodel")
    client.log_text(run_id, f"open({str(tmp_path / 'ran')!r}, 'w')", "other/model.py")
    with pytest.raises(InputError, match="not a prostaray model"), fetch_model(f"runs:/{run_id}/other"):
        pass
    assert not (tmp_path / "ran").exists()


def test_an_mlflow_address_needs_a_store():
    with pytest.raises(InputError, match="Set MLFLOW_TRACKING_URI"), fetch_model("models:/prostate/1"):
        pass
