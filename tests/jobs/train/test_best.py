"""The detail stage with its encoder, the learned flag, and the loop from a reviewed folder."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import prostaray
from prostaray.cli.main import run
from prostaray.data.formats.tables import read_csv
from prostaray.data.phantoms import mr_phantom, trus_phantom
from prostaray.distributed.cluster import own_cluster
from prostaray.errors import InputError
from prostaray.geometry.metrics import dice
from prostaray.jobs.review import history
from prostaray.jobs.review.results import Results
from prostaray.jobs.train.encoder import encoder_weights
from prostaray.models.resnet import ResNet
from prostaray.models.settings import RESNET
from prostaray.runs.model_files import load_model
from tests.clusters import train_arguments
from tests.data.images import at, saved


@pytest.fixture
def encoder(tmp_path_factory):
    torch.manual_seed(0)
    weights = {
        name: torch.randn_like(own) * 0.1 if own.ndim > 1 else own for name, own in ResNet().state_dict().items()
    }
    safetensors.torch.save_file(
        weights | {"fc.bias": torch.zeros(9)}, file := tmp_path_factory.mktemp("encoder") / "mine.safetensors"
    )
    return file


def test_the_encoder_is_fetched_once_and_only_by_its_name(encoder, monkeypatch, capsys, tmp_path):
    calls = []

    def download(name, file, local_files_only=False):
        if local_files_only and not calls:
            raise FileNotFoundError
        calls.extend([name] * (not local_files_only))
        return encoder

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    local = encoder_weights(str(encoder))
    assert not calls and "fc.bias" not in local
    for says in (True, False):
        assert encoder_weights(RESNET).keys() == local.keys() and ("Hugging Face" in capsys.readouterr().err) == says
    assert calls == [RESNET]
    safetensors.torch.save_file({"a": torch.zeros(1)}, tmp_path / "other.safetensors")
    for file, cause in {"other.safetensors": "no ResNet-18", "none": "Cannot read"}.items():
        with pytest.raises(InputError, match=cause):
            encoder_weights(str(tmp_path / file))


def test_a_model_with_a_detail_stage_is_trained_reviewed_and_fine_tuned(
    encoder, phantom_tables, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    settings = {
        "mr.cascade.detail.encoder": encoder,
        "mr.cascade.detail.box_pixels": 32,
        "mr.cascade.detail.schedule.steps": 100,
    }
    with own_cluster():
        assert run(train_arguments("mr", phantom_tables["mr"], tmp_path / "run", **settings)) == 0
        model = load_model(at("run"))
        assert model.shared.keys() == {f"detail.encoder.{name}" for name in ResNet().state_dict()}
        assert torch.equal(model.shared["detail.encoder.conv1.weight"], encoder_weights(str(encoder))["conv1.weight"])
        assert not any("encoder" in name for name in model.members[0])
        assert "ResNet-18" in Path("run/report-files/methods.md").read_text()

        phantoms = {f"p{seed}": mr_phantom(seed) for seed in range(100, 105)}
        for name, (scan, _) in phantoms.items():
            saved(scan, Path(f"new/{name}.nii.gz"))
        segmented = prostaray.segment("new", "masks", model="run")
        results = Results(at("masks"))
        for result, entry in zip(segmented, sorted(results.worklist(), key=lambda own: own.name), strict=True):
            truth = phantoms[entry.name][1]
            found = dice(results.shown(entry.key).masks["gland"].voxels, truth.voxels)
            assert found > 0.8 and result.expected_dsc == pytest.approx(found, abs=0.12)
            if entry.name < "p103":
                beside = max(np.argwhere(results.shown(entry.key).masks["gland"].voxels), key=lambda index: index[2])
                results.click(entry.key, entry.version, truth.grid.to_patient(beside + np.array([0, 0, 1.2])).tolist())
            elif entry.name == "p103":
                results.change(entry.key, entry.version, lambda now: history.decide(now, "accepted", ""))
        encoder.unlink()  # the model holds it
        assert run(["train", "mr", "masks", "--from=run", "--out=tuned", "--preset=tiny", "--set=folds=2"]) == 0
        summary = json.loads(Path("tuned/summary.json").read_text())
        assert prostaray.tune("tuned", trials=2).fine_tuning.before == summary["fine_tuning"]["before"]

    assert (
        "too few cases to tell" in capsys.readouterr().out
        and "Fine-tuned from run (" in Path("tuned/report.html").read_text()
    )
    rows = {row["case"]: row for row in read_csv(at("tuned/metrics.csv")) if row["region"] == "whole"}
    assert [row["reference_by"] for row in rows.values()] == ["corrected"] * 3 + ["model"]
    assert summary["groups"]["cross-validation"]["cases"] == summary["fine_tuning"]["cases"] == 3
    assert summary["fine_tuning"]["after"]["dsc"] == pytest.approx(summary["headline"]["dsc"])
    assert 0.85 < summary["fine_tuning"]["before"]["dsc"] < 1
    assert load_model(at("tuned")).specification.review == model.specification.review


def test_an_ultrasound_model_shares_its_encoder_and_learns_its_flag(encoder, phantom_tables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"trus.network.encoder": encoder, "trus.network.schedule.steps": 100, "calibration_share": 0.3}
    monkeypatch.setattr("prostaray.jobs.train.trus_calibration.LEAST_SWEEPS", 2)
    with own_cluster():
        assert run(train_arguments("trus", phantom_tables["trus"], tmp_path / "run", **settings)) == 0
        encoder.unlink()  # the model holds it
        assert run(train_arguments("trus", phantom_tables["trus"], tmp_path / "tuned") + ["--from=run"]) == 0
    model, tuned = load_model(at("run")), load_model(at("tuned"))
    assert not any("encoder" in name for name in [*model.members[0], *tuned.members[0]])
    assert model.shared["cnn.encoder.conv1.weight"].equal(tuned.shared["cnn.encoder.conv1.weight"])
    scan, truth = trus_phantom(101)
    (result,) = model.segmenter.segment([scan])
    assert dice(result.mask.voxels, truth.voxels) > 0.8
    assert result.expected_dsc == pytest.approx(dice(result.mask.voxels, truth.voxels), abs=0.1)
    assert tuned.specification.review == model.specification.review
