"""What hospital desktops bring: spaces and accents in paths, a narrow code page, and no Ray."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import prostaray
from prostaray.cli.main import run
from prostaray.data.formats.images.writing import write_image, write_mask
from prostaray.data.phantoms import mr_phantom
from prostaray.storage.location import Location


def test_every_job_takes_such_paths_and_names(stored_model, tmp_path):
    home = tmp_path / "Dr Müller 前列腺"
    scan, mask = mr_phantom(9)
    write_image(scan, Location.parse(home / "Łódź 1.nii.gz"))
    write_mask(mask, Location.parse(home / "真.mhd"))
    write_image(scan, Location.parse(home / "b.nrrd"))
    rows = ["case,subject,image,mask", "前:1?,a,Łódź 1.nii.gz,真.mhd", f"NUL,a,{home / 'b.nrrd'},.\\真.mhd"]
    (table := home / "cases.csv").write_text("\n".join(rows), encoding="utf-8")
    assert not prostaray.check(table).errors

    command = ["-m", "prostaray", "segment", table, "--out", home / "out", "--model", stored_model, "--json"]
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, *command], env=narrow, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    outputs = [json.loads(line)["output"] for line in done.stdout.splitlines()]
    assert len(outputs) == 2 and {os.path.basename(output) for output in outputs} < set(os.listdir(home / "out"))

    summary = prostaray.evaluate(home / "out", table, home / "scores ü")
    assert summary.headline["dsc"] > 0.7 and not summary.without_prediction
    assert prostaray.compare([home / "scores ü", home / "out"], reference=table)
    shutil.move(home, moved := tmp_path / "é")
    assert [one.error for one in prostaray.export(moved / "out", moved / "meshes", format="stl,mha")] == [None] * 2


def test_training_on_windows_says_at_once_to_use_wsl(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("prostaray.distributed.sys", type("sys", (), {"platform": "win32"}))
        statuses = [run(command.split()) for command in ("train mr none.csv --out run", "tune run", "demo")]
    assert statuses == [1] * 3 and capsys.readouterr().err.count("Use WSL") == 3
    if sys.platform == "win32":
        with pytest.raises(prostaray.InputError, match="Use WSL"):
            prostaray.train("mr", "none.csv", "run")
