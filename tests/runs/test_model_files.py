import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import prostaray
from prostaray.data.formats.images.itk import to_itk
from prostaray.data.formats.images.writing import write_image
from prostaray.data.options import ReadOptions
from prostaray.data.phantoms import mr_phantom, trus_phantom
from prostaray.errors import InputError
from prostaray.geometry.metrics import dice
from prostaray.models.methods import METHODS
from prostaray.models.mr.settings import MrSettings
from prostaray.runs.model_files import PACKAGED, load_model
from prostaray.runs.run_folder import DataRecord, RunRecord
from prostaray.storage.location import Location

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize(("name", "phantom"), [("mr-1", mr_phantom), ("trus-1", trus_phantom)])
def test_a_model_stored_in_format_1_still_segments(name, phantom):
    image, mask = phantom(100)
    (result,) = load_model(Location.parse(STORED / name)).segmenter.segment([image])
    assert dice(result.mask.voxels, mask.voxels) > 0.85


@pytest.mark.parametrize("part", ["..", ".", "model.json", "model.safetensors"])
def test_a_model_opens_whole_from_its_run_its_folder_or_either_file(mr_model, stored_model, part):
    loaded = load_model(Location.parse(stored_model / part))
    assert (loaded.fingerprint, loaded.settings) == (mr_model.fingerprint, mr_model.settings)


def test_python_callers_get_a_mask_on_their_images_grid(mr_model, stored_model):
    image, _ = mr_phantom(100)
    scan = to_itk(image)
    mask = prostaray.load(stored_model).segment(scan)
    assert mask.IsSameImageGeometryAs(scan)
    travelled = pickle.loads(pickle.dumps(mr_model)).segmenter.segment([image])[0].mask.voxels
    np.testing.assert_array_equal(np.array(list(mask)).reshape(travelled.shape), travelled)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.json").write_text(json.dumps({"format_version": 3})), "version 3.*Upgrade"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "model.safetensors").write_bytes(pickle.dumps({})), "damaged"),
        (lambda folder: (folder / "model.safetensors").unlink(), "holds no model"),
    ],
)
def test_a_later_or_damaged_model_is_refused(stored_model, tmp_path, damage, message):
    damage(shutil.copytree(stored_model, tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        load_model(Location.parse(tmp_path / "model"))


def test_the_packaged_model_has_five_folds_in_under_40_megabytes():
    assert len(load_model(PACKAGED).members) == 5
    assert sum(file.stamp()[0] for file in PACKAGED.files()) < 40e6


def test_help_and_segment_load_neither_ray_nor_mlflow(tmp_path):
    write_image(mr_phantom(100)[0], Location.parse(tmp_path / "scan.nii.gz"))
    script = """
import sys
from dataclasses import dataclass, replace
from prostaray.cli.main import COMMANDS
from prostaray.cli.main import run
assert run(["--help"]) == 0 and not any(run([name, "--help"]) for name in COMMANDS)
assert run(["segment", "scan.nii.gz", "--out", "mask.nii.gz"]) == 0
assert not {"ray", "mlflow"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "mask.nii.gz").exists()


def test_a_model_follows_its_stored_specification_and_not_todays_defaults(stored_model, tmp_path):
    folder, image = shutil.copytree(stored_model, tmp_path / "model"), mr_phantom(100)[0]
    (plain,) = load_model(Location.parse(folder)).segmenter.segment([image])
    description = json.loads((folder / "model.json").read_text())
    description["specification"]["review"]["plausible_ml"] = [1, 2]
    description["specification"]["box"]["radii"] = 1.8
    (folder / "model.json").write_text(json.dumps(description))
    (changed,) = load_model(Location.parse(folder)).segmenter.segment([image])
    assert "implausible size" in changed.review_reasons[-1] and dice(plain.mask.voxels, changed.mask.voxels) < 1


def test_a_later_setting_changes_no_fingerprint_and_stops_no_run(mr_model, monkeypatch):
    @dataclass(frozen=True)
    class LaterSettings(MrSettings):
        new_setting: int = 7

    before = mr_model.fingerprint
    monkeypatch.setitem(METHODS, "mr", replace(METHODS["mr"], settings=LaterSettings))
    assert replace(mr_model, settings=LaterSettings(**vars(mr_model.settings))).fingerprint == before
    assert replace(mr_model, settings=LaterSettings(**vars(mr_model.settings), new_setting=8)).fingerprint != before

    data = DataRecord(address="", options=ReadOptions(), fingerprint="", cases={})
    earlier, asked = (
        RunRecord(method="trus", settings=settings, specification={}, preset="cpu", versions={}, data=data)
        for settings in ({"seed": 1}, {"seed": 1, "folds": 5, "trus": {"sweep": "auto"}})
    )
    assert earlier.differences(asked) == []
