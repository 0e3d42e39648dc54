"""The commands, in this process and on one cluster."""

import csv
import json
import re
import shutil
from functools import partial

import pytest
from safetensors.torch import load_file

from prostaray.cli.main import run
from prostaray.distributed.cluster import own_cluster
from prostaray.jobs.train import run as open_run
from prostaray.jobs.train import trus_calibration
from prostaray.runs.model_files import load_model
from prostaray.storage.location import Location
from tests.clusters import assert_same_results, embedded_store, mlflow_runs, train_arguments

pytestmark = pytest.mark.usefixtures("cluster")
MR = {"mr.design": "published", "mr.published.coarse.steps": 60, "mr.published.fine.steps": 20}


@pytest.fixture(scope="module")
def cluster():
    with own_cluster():
        yield


def read(file):
    return json.loads(file.read_text())


def rows(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def table(phantom_tables, tmp_path_factory):
    """Two subjects are held out."""
    table = shutil.copytree(phantom_tables["mr"].parent, tmp_path_factory.mktemp("data") / "mr") / "cases.csv"
    splits = ["split", *["train"] * 6, "test", "test"]
    table.write_text(
        "\n".join(f"{line},{split}" for line, split in zip(table.read_text().splitlines(), splits, strict=True))
    )
    return table


@pytest.fixture(scope="module")
def commands(table, phantom_tables):
    trus = {"trus.baselines": "[shape,unet]", "trus.shapes": phantom_tables["mr"].parent}
    return {
        "mr": partial(train_arguments, "mr", table, **MR),
        "trus": partial(train_arguments, "trus", phantom_tables["trus"], **trus),
    }


@pytest.fixture(scope="module")
def mr_run(cluster, commands, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "mr"
    assert run(commands["mr"](folder)) == 0
    return folder


@pytest.fixture(scope="module")
def trus_run(cluster, commands, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "trus"
    assert run(commands["trus"](folder)) == 0
    return folder


def test_an_mr_run_scores_every_case_and_keeps_test_subjects_out_of_the_model(mr_run):
    summary, cases = read(mr_run / "summary.json"), read(mr_run / "config.json")["data"]["cases"]
    assert {name: group["cases"] for name, group in summary["groups"].items()} == {"cross-validation": 6, "test": 2}
    assert summary["headline"]["dsc"] > 0.75
    assert len(list((mr_run / "predictions").iterdir())) == 8
    assert {row["region"] for row in rows(mr_run / "metrics.csv")} == {"whole", "base", "mid", "apex"}
    model = load_model(Location.parse(mr_run))
    assert model.trained_on == {case["image"] for case in cases.values() if case["split"] == "train"}
    assert not model.members[0]["mean_shape"].equal(model.members[1]["mean_shape"])


def test_mlflow_has_a_parent_with_a_child_and_curves_for_each_fold(mr_run):
    client, runs = mlflow_runs(embedded_store(mr_run))
    assert runs["train mr"].data.params["mr.design"] == "published"
    for fold in ("fold 0", "fold 1"):
        assert runs[fold].data.tags["mlflow.parentRunId"] == runs["train mr"].info.run_id
        assert [point.step for point in client.get_metric_history(runs[fold].info.run_id, "coarse loss")] == [
            20,
            40,
            60,
        ]
        assert runs[fold].data.metrics["dsc"] > 0.7


def test_the_same_command_again_changes_nothing(mr_run, table, capsys):
    before = (mr_run / "model/model.safetensors").stat().st_mtime_ns, set(mlflow_runs(embedded_store(mr_run))[1])
    assert run(train_arguments("mr", table, mr_run, **MR)) == 0
    assert "finished already" in capsys.readouterr().err
    assert (
        (mr_run / "model/model.safetensors").stat().st_mtime_ns,
        set(mlflow_runs(embedded_store(mr_run))[1]),
    ) == before


def test_other_settings_or_data_are_refused_by_name(mr_run, table, tmp_path, capsys):
    assert run(train_arguments("mr", table, mr_run, **MR | {"mr.published.fine.steps": 21})) == 1
    assert "mr.published.fine.steps: was 20, is now 21" in capsys.readouterr().err
    copy = shutil.copytree(table.parent, tmp_path / "copy")
    (copy / "cases.csv").write_text(table.read_text().replace("phantom07,phantom07", "phantom07,other"))
    assert run(train_arguments("mr", copy, mr_run, **MR)) == 1
    assert "case.phantom07.subject: was phantom07, is now other" in capsys.readouterr().err


def test_tuning_an_mr_run_chooses_for_each_fold_and_trains_nothing(mr_run, tmp_path):
    copy = shutil.copytree(mr_run, tmp_path / "moved")
    assert run(["tune", str(copy), "--objective=dsc", "--trials=2", "--confidence=0"]) == 0
    tuning = read(copy / "summary.json")["tuning"]
    best = max(tuning["results"], key=lambda row: row["dsc"])
    assert set(tuning["by_fold"]) == {"0", "1"} and tuning["chosen"].items() <= best.items()
    assert read(copy / "model/model.json")["settings"]["adaptation"] == tuning["chosen"]
    assert (copy / "model/model.safetensors").read_bytes() == (mr_run / "model/model.safetensors").read_bytes()
    assert {"trial 0", "trial 1"} <= set(mlflow_runs(embedded_store(copy))[1])


def test_bad_cases_stop_the_run_before_it_starts_and_are_all_named(table, tmp_path, capsys):
    copy = shutil.copytree(table.parent, tmp_path / "copy")
    (copy / "phantom01.nii.gz").unlink()
    (copy / "phantom02.nii.gz").write_text("not a scan")
    shutil.copy(copy / "phantom04_segmentation.nii.gz", copy / "phantom03_segmentation.nii.gz")
    assert run(train_arguments("mr", copy, tmp_path / "run")) == 1
    named = {line.partition(":")[0] for line in capsys.readouterr().err.splitlines()}
    assert {"phantom01", "phantom02", "phantom03"} <= named
    assert not (tmp_path / "run").exists()


def test_a_users_folder_is_not_taken_for_a_run(table, capsys):
    assert run(train_arguments("mr", table, table.parent)) == 1
    assert "is not a run" in capsys.readouterr().err


def test_fine_tuning_starts_from_the_model_and_warns_of_cases_that_it_knows(mr_run, table, tmp_path, capsys):
    assert run([*train_arguments("mr", table, tmp_path / "run"), f"--from={mr_run}"]) == 0
    assert "was trained on phantom00" in capsys.readouterr().err
    before, after = (
        load_model(Location.parse(folder)).members[0]["coarse.head.weight"] for folder in (mr_run, tmp_path / "run")
    )
    assert 0 < (after - before).norm() < 0.3 * before.norm()


def test_an_ultrasound_run_scores_only_test_subjects_under_every_method(trus_run):
    summary, cases = read(trus_run / "summary.json"), read(trus_run / "config.json")["data"]["cases"]
    by_split = {
        split: {n for n, case in cases.items() if case["split"] == split} for split in ("train", "calibration", "test")
    }
    assert [len(names) for names in by_split.values()] == [5, 1, 2]
    assert {file.name.removesuffix(".nii.gz") for file in (trus_run / "predictions").iterdir()} == by_split["test"]
    ultrasound = summary["ultrasound"]
    assert list(ultrasound["methods"]) == [
        "shape baseline",
        "U-Net",
        "U-Net with our second pass",
        "one CNN",
        "ensemble",
        "full",
    ]
    assert set(ultrasound["explained_variance"]) == {"base", "mid", "apex"}
    assert summary["headline"]["dsc"] > 0.8
    assert read(trus_run / "model/model.json")["specification"]["modalities"] == []  # NIfTI does not say
    assert [row["agreement"] for row in summary["tuning"]["results"]] == [0.95, 0]

    # Every image that could be sampled has a row in Γ: those of the training subjects, and no other.
    (checkpoint,) = (trus_run / "checkpoints/affinity").iterdir()
    assert len(load_file(checkpoint)["weights.self-expression.gamma"]) == 9 * len(by_split["train"])


@pytest.mark.parametrize("method", ["mr", "trus"])
def test_scoring_goes_on_where_it_stopped(method, commands, request, tmp_path, monkeypatch):
    expected, written, write_mask = request.getfixturevalue(f"{method}_run"), [], open_run.write_mask
    shutil.copytree(expected / "checkpoints", tmp_path / "checkpoints")
    (tmp_path / "config.json").write_text(json.dumps(read(expected / "config.json") | {"finished": False}))

    def stopping_at_the_second(mask, file, drawn_by):
        written.append(file.name)
        if len(written) == 2:
            raise KeyboardInterrupt
        write_mask(mask, file, drawn_by)

    monkeypatch.setattr(open_run, "write_mask", stopping_at_the_second)
    assert run(commands[method](tmp_path)) == 130
    monkeypatch.delattr(trus_calibration, "search")
    assert run(commands[method](tmp_path)) == 0
    assert written.count(written[0]) == 1
    assert_same_results(tmp_path, expected)
    assert not (tmp_path / "checkpoints/results").exists()


def test_a_refused_setting_does_not_stand_in_the_way_of_its_cure(phantom_tables, tmp_path, capsys):
    for settings, message in [
        ({"trus.network.pixel_mm": 0.01}, "phantom00.*Check its pixel size"),
        ({"trus.shapes": tmp_path}, "too few masks"),
    ]:
        assert run(train_arguments("trus", phantom_tables["trus"], tmp_path / "run", **settings)) == 1
        assert re.search(message, capsys.readouterr().err)
