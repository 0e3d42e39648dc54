"""The demo as a Ray job on a real head, and then the manual's examples on its results."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image as Picture

from prostaray.cli.main import run
from prostaray.data.formats.images.writing import write_image
from prostaray.data.phantoms import mr_phantom, trus_phantom
from prostaray.distributed.cluster import own_cluster
from prostaray.geometry.image import Grid, Image
from prostaray.jobs.review import history
from prostaray.jobs.review.results import Results
from prostaray.storage.location import Location
from tests.clusters import ROOT, SMALL, private_environment, ray_head, submit
from tests.data.dicom_files import write_series, write_structure_set

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    with private_environment() as private, ray_head(tmp_path_factory.mktemp("head"), private) as (_, dashboard, _):
        yield folder, submit(dashboard, private, "demo", "--out", folder / "runs"), submit(dashboard, private, "demo")


def test_the_demo_runs_both_methods_as_a_ray_job(jobs):
    folder, done, _ = jobs
    assert done.returncode == 0, done.stdout + done.stderr
    for method in ("mr", "trus"):
        assert json.loads((folder / "runs" / method / "summary.json").read_text())["headline"]["dsc"] > 0.85
        assert (folder / "runs" / method / "report.html").exists()
        assert list((folder / "runs" / method / "mlflow/artifacts").rglob("MLmodel"))
    assert "Warning" not in done.stdout


def test_a_job_whose_results_would_be_deleted_with_its_working_directory_is_refused(jobs):
    refused = jobs[2]
    assert refused.returncode != 0
    assert "temporary working directory" in refused.stdout


@pytest.fixture(scope="module")
def examples_folder(jobs):
    """What the manual's examples name."""
    folder = jobs[0]
    shutil.copytree(folder / "runs/phantoms/mr", folder, dirs_exist_ok=True)
    shutil.copytree(folder / "runs/phantoms/trus", folder / "sweeps")
    shutil.copytree(folder / "runs/mr/predictions", folder / "masks-of-cases")
    for seed, name in enumerate(["scan", "scans/a", "scans/b"], 100):
        write_image(mr_phantom(seed)[0], Location.parse(folder / f"{name}.nii.gz"))
    write_series(mr_phantom(103)[0], folder / "dicom")
    planning = Image(np.ones((40, 70, 70)), Grid((40, 70, 70), np.full(3, 2.0), mr_phantom(103)[0].grid.origin_mm))
    shared = {key: pydicom.dcmread(folder / "dicom/IM4_0000").get(key) for key in ("PatientID", "FrameOfReferenceUID")}
    write_series(planning, folder / "planning-ct", Modality="CT", **shared)
    write_structure_set(
        {"Body": Image(planning.voxels > 0, planning.grid)}, folder / "planning-ct", folder / "plan.dcm"
    )
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), folder / "ct-to-mr.tfm")
    for seed in range(104, 107):
        write_series(mr_phantom(seed)[0], folder / f"pacs/{seed}")
    Picture.fromarray(trus_phantom(100, 0.5)[0].voxels[4].astype("uint8")).save(folder / "frame.png")
    rows = ["case,subject,image,mask"]
    for seed in range(5):
        (image, mask), study = mr_phantom(seed), folder / "dicom-cases" / f"p{seed}"
        write_series(image, study / "t2")
        write_structure_set({"Prostate": mask}, study / "t2", study / "rs.dcm")
        rows.append(f"p{seed},p{seed},p{seed}/t2,p{seed}/rs.dcm")
    (folder / "dicom-cases/cases.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="module")
def cluster(jobs):
    with own_cluster():
        yield


def quickened(arguments):
    if arguments[0] == "train":
        small = {} if "--from" in arguments else SMALL[arguments[1]]
        return [*arguments, "--preset=tiny", "--set=folds=2", *(f"--set={key}={value}" for key, value in small.items())]
    return arguments


def accept_all(cases, *_):
    """In the place of a person at the review page."""
    for entry in cases.worklist():
        assert cases.shown(entry.key).masks
        if isinstance(cases, Results):
            cases.change(entry.key, entry.version, lambda now: history.decide(now, "accepted", ""))


def examples(page):
    """`sh` and `python` blocks. What cannot run here, such as a cloud's commands, is in `text` blocks."""
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        lines = [shlex.split(line, comments=True) for line in block.splitlines()] if language == "sh" else []
        yield from [block] if language == "python" else (line[1:] for line in lines if line[:1] == ["prostaray"])


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize("page", [page for page in PAGES if list(examples(page))], ids=lambda page: page.name)
def test_the_examples_run(page, examples_folder, monkeypatch, tmp_path):
    for entry in examples_folder.iterdir():
        if entry.name == "masks-of-cases":
            shutil.copytree(entry, tmp_path / "predicted")
        else:
            Path(tmp_path, entry.name).symlink_to(entry)
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", page.read_text(), re.DOTALL):
        Path(name).write_text(text)
    monkeypatch.setattr("prostaray.review.server.serve", accept_all)
    for example in examples(page):
        if isinstance(example, str):
            exec(example, {})
        else:
            assert run(quickened(example)) == 0, example
