"""The command's handling of files, with a threshold in the place of a trained model."""

import json
import subprocess
import sys

import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image as Pillow

from prostaray.data.formats.tables import read_csv
from prostaray.geometry.image import Image
from prostaray.models.methods import METHODS
from tests.data import images
from tests.data.dicom_files import PRIVATE, write_series
from tests.data.images import at, listing, needs_links, saved, scan_and_mask

SCAN, MASK = scan_and_mask()


def test_one_scan_to_one_file(tmp_path, segment, model):
    saved(SCAN, tmp_path / "scan.mhd")
    model.trained_on, model.method = {SCAN.digest()}, METHODS["trus"]
    status, (result,), messages = segment("scan.mhd --out mask.nii.gz --maps --format stl")
    assert status == 0 and "was trained on" in messages
    assert images.same_points(images.points_by_nibabel(tmp_path / "mask.nii.gz"), images.points_of(MASK))
    assert result["volume_ml"] == pytest.approx(MASK.voxels.sum() * 0.012)
    assert (result["needs_review"], result["review_reasons"], result["length_mm"]) == (False, [], 20)
    assert sitk.GetArrayFromImage(sitk.ReadImage("mask_probability.nii.gz")).max() == 0.75
    assert listing(tmp_path)[:4] == ["mask.nii.gz", "mask.stl", "mask_certainty.nii.gz", "mask_probability.nii.gz"]


def test_a_bad_scan_stops_no_other_and_a_second_run_skips(tmp_path, segment, model):
    saved(SCAN, tmp_path / "in/007.nii.gz")
    saved(Image(SCAN.voxels % 100, SCAN.grid), tmp_path / "in/flagged.mhd")
    saved(MASK, tmp_path / "in/007_segmentation.nii.gz")
    (tmp_path / "in/broken.nii").write_text("no")

    def statuses():
        return {row["case"]: row["status"] for row in read_csv(at(tmp_path / "in/out/results.csv"))}

    status, results, messages = segment("in --out in/out")
    assert status == 1 and "broken.nii" in messages
    assert [result["needs_review"] for result in results] == [False, True, True]
    assert statuses() == {"007": "done", "broken": "failed", "flagged": "done"}
    assert listing(tmp_path / "in/out") == ["007.nii.gz", "flagged.mhd", "flagged.raw", "results.csv"]

    saved(SCAN, tmp_path / "in/broken.nii")
    assert segment("in --out in/out")[0] == 0
    assert statuses() == {"007": "skipped", "broken": "done", "flagged": "skipped"}
    assert len(model.segmenter.calls) == 3

    saved(scan_and_mask(1)[0], tmp_path / "in/007.nii.gz")
    (tmp_path / "in/out/flagged.raw").unlink()
    segment("in --out in/out")
    assert statuses() == {"007": "done", "broken": "skipped", "flagged": "done"}

    model.fingerprint = "b"
    segment("in/broken.nii --out in/out")
    assert statuses() == {"007": "done", "broken": "done", "flagged": "done"}


def test_names_that_collide_keep_their_subfolders(tmp_path, segment, model):
    model.method = METHODS["trus"]
    for name in ("a/f.png", "b/f.png", "b/f.jpg", "b/g.jpeg"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Pillow.new("L", (8, 6)).save(tmp_path / "in" / name)
    status, results, _ = segment("in --out out --spacing-mm 0.2")
    assert status == 0 and {result["volume_ml"] for result in results} == {None}
    assert listing(tmp_path / "out") == ["a/f.png", "b/f.png", "b/f_jpg.png", "g.png", "results.csv"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("in/a.nii --out in/a.nii", "would overwrite an input"),
        ("in --out in", "would overwrite an input"),
        pytest.param("in --out link", "would overwrite an input", marks=needs_links),
        ("in --out labels", "was not written by"),
        ("in/a.nii --out labels/a.nii", "was not written by"),
        ("in --out run/predictions", "training run"),
        ("in missing.nii --out notes", "not a table of"),
        ("in missing.nii --out one.nii", "Give --out a folder"),
        ("in --out mask.jpg", "Cannot write"),
        ("in --out mask.dcm", "--format rtstruct"),
        ("in --out mask.png", "cannot hold 8 slices"),
        ("in --out out --format obj", "not a format"),
        ("in --out out --format seg", "is not DICOM"),
        ("notes --out out", "holds no"),
    ],
)
def test_refusals_change_no_file(tmp_path, segment, command, message):
    saved(SCAN, tmp_path / "in/a.nii")
    saved(MASK, tmp_path / "labels/a.nii")
    if "link" in command:
        (tmp_path / "link").symlink_to("in")
    for name in ("run/config.json", "run/model/model.json", "notes/results.csv"):
        at(tmp_path / name).write_text("mine\n1\n")
    before = {name: (tmp_path / name).read_bytes() for name in listing(tmp_path)}
    status, _, messages = segment(command)
    assert status == 1 and message in messages
    assert {name: (tmp_path / name).read_bytes() for name in listing(tmp_path)} == before


def test_another_patients_mask_is_kept(tmp_path, segment):
    for seed in range(2):
        saved(scan_and_mask(seed)[0], tmp_path / f"p{seed}/t2.nii")
    assert segment("p0/t2.nii --out out")[0] == 0
    assert "result of another scan" in segment("p1/t2.nii --out out")[2]
    assert images.same_points(images.points_by_nibabel(tmp_path / "out/t2.nii"), images.points_of(MASK))


def test_dicom_studies_to_dicom_without_a_word_of_the_patient(tmp_path, segment):
    write_series(SCAN, tmp_path / "pacs/one")
    write_series(SCAN, tmp_path / "pacs/two", Modality="CT")
    Pillow.new("L", (8, 6)).save(tmp_path / "pacs/preview.jpg")
    status, (done, refused), messages = segment("pacs --out out --format rtstruct,seg --format nifti")
    assert status == 1 and "is CT, and this model was trained on MR" in refused["error"]
    assert done["series"] == "series 4 't2_tse_tra'"
    assert listing(tmp_path / "out") == ["one.nii.gz", "one.rtstruct.dcm", "one.seg.dcm", "results.csv"]
    assert pydicom.dcmread("out/one.rtstruct.dcm").PatientName == PRIVATE["PatientName"]
    told = messages + json.dumps([done, refused]) + (tmp_path / "out/results.csv").read_text()
    assert not any(secret in told for secret in PRIVATE.values())


def test_the_command_imports_no_heavy_library_for_a_nifti_file():
    heavy = "{'ray', 'mlflow', 'pydicom', 'highdicom', 'trimesh', 'skimage', 'pandas'}"
    code = f"import sys, prostaray.cli.segment; print({heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_slices_given_one_by_one_are_one_scan(tmp_path, segment):
    slices = " ".join(str(path.relative_to(tmp_path)) for path in write_series(SCAN, tmp_path / "t2"))
    assert segment(f"{slices} --out rs.dcm --format rtstruct")[0] == 0
    assert len(pydicom.dcmread("rs.dcm").ROIContourSequence[0].ContourSequence) == 5
