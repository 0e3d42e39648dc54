"""`segment --write`, and `evaluate` and `compare` on what it wrote."""

import csv
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import highdicom
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import trimesh
from pydicom.sr.codedict import codes

import prostaray
from prostaray.cli.main import run
from prostaray.data.formats.dicom.codes import category_and_type
from prostaray.data.formats.images.writing import write_mask, write_segments
from prostaray.data.structures import Style
from prostaray.geometry.image import Image
from prostaray.jobs.loaded_model import LoadedModel
from prostaray.models.specification import Structure
from tests.data.dicom_files import write_series
from tests.data.images import at, listing, saved, scan_and_mask

SCAN, GLAND = scan_and_mask(shape=(8, 40, 48))
BEHIND = np.indices(GLAND.grid.shape)[1] > 26
SPOTS = np.zeros_like(BEHIND)
SPOTS[3:5, 22:30, 16:20] = SPOTS[6, 4:8, 36:42] = True
TRUTH = {"gland": GLAND.voxels, "pz": GLAND.voxels & BEHIND, "tz": GLAND.voxels & ~BEHIND, "lesion": SPOTS}
ML = {name: pytest.approx(voxels.sum() * 0.012) for name, voxels in TRUTH.items()}


@pytest.fixture(autouse=True)
def zoned(model, monkeypatch):
    structures = Structure("pz", "divides", ("tz",)), Structure("tz", "divides", ("pz",)), Structure("lesion", "beyond")
    model.specification = replace(model.specification, structures=structures)
    plain = model.segmenter._one

    def with_layers(scan, maps):
        layers = {name: TRUTH[name] for name in ("pz", "tz", "lesion")}
        layers["lesion"] = scan.layers["adc"] > 0 if scan.layers else SPOTS
        return replace(result := plain(scan, maps), mask=replace(result.mask, layers=layers))

    monkeypatch.setattr(model.segmenter, "_one", with_layers)
    saved(SCAN, Path("in/a.nii.gz"))


def voxels(file):
    return np.asarray(nibabel.load(file).dataobj).T


def rows(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


def test_the_gland_alone_is_the_default_and_every_volume_is_reported(segment):
    _, (result,), _ = segment("in --out out")
    assert np.array_equal(voxels("out/a.nii.gz"), GLAND.voxels)
    (row,) = rows("out/results.csv")
    for name in ("pz", "tz", "lesion"):
        assert result[f"{name}_volume_ml"] == float(row[f"{name}_volume_ml"]) == ML[name]


@pytest.mark.parametrize(
    ("write", "order"), [("pz,tz", "pz tz"), ("TZ,Peripheral_Zone", "tz pz"), ("lesion", "lesion")]
)
def test_a_label_image_has_the_values_in_the_order_named(segment, model, write, order):
    expected = sum(value * TRUTH[name] for value, name in enumerate(order.split(), 1))
    assert segment(f"in/a.nii.gz --out labels.nii.gz --write {write}")[0] == 0
    assert np.array_equal(voxels("labels.nii.gz"), expected)
    in_memory = LoadedModel(model).segment(sitk.ReadImage("in/a.nii.gz"), write=write)
    assert np.array_equal(sitk.GetArrayFromImage(in_memory), expected)


@pytest.mark.parametrize(
    ("write", "cause"), [("all", "gland and pz overlap"), ("tz,lesion", "seg.nrrd"), ("sv", "gland, pz, tz, lesion")]
)
def test_what_a_label_image_cannot_hold_is_refused_before_any_work(segment, model, write, cause):
    status, _, error = segment(f"in/a.nii.gz --out labels.nii.gz --write {write}")
    assert status == 1 and cause in " ".join(error.split())
    assert not model.segmenter.calls and not Path("labels.nii.gz").exists()


def test_pynrrd_reads_overlapping_structures_with_their_names_and_colours(segment):
    segment("in --out out --write all")
    layers, header = nrrd.read("out/a.seg.nrrd")
    assert [header[f"Segment{index}_Name"] for index in range(4)] == ["Prostate", "pz", "tz", "lesion"]
    assert len({header[f"Segment{index}_Color"] for index in range(4)}) == 4
    for index, expected in enumerate(TRUTH.values()):
        layer = layers[int(header[f"Segment{index}_Layer"])].T
        assert np.array_equal(layer == int(header[f"Segment{index}_LabelValue"]), expected)


def test_each_structure_gets_a_mesh_of_its_own(segment):
    segment("in --out out --write gland,tz --format stl")
    assert listing(Path("out")) == ["a.stl", "a_tz.stl", "results.csv"]
    assert trimesh.load("out/a_tz.stl").volume / 1000 == pytest.approx(TRUTH["tz"].sum() * 0.012, rel=0.08)


@pytest.mark.parametrize("kind", ["stl", "ply", "vtk", "csv"])
def test_an_absent_structure_is_an_empty_file_and_no_failure(segment, monkeypatch, kind):
    monkeypatch.setitem(globals(), "SPOTS", np.zeros_like(SPOTS))
    status, (result,), _ = segment(f"in --out out --write lesion --format {kind}")
    assert (status, result["lesion_volume_ml"]) == (0, 0)
    assert 0 < Path(result["output"]).stat().st_size < 400


@pytest.fixture
def dicom(segment):
    sources = write_series(SCAN, Path("t2"))
    assert segment("t2 --out zones.seg.dcm --write all --format rtstruct,seg.nrrd")[0] == 0
    return [pydicom.dcmread(source).SOPInstanceUID for source in sources]


def test_a_seg_has_each_structure_under_its_code(dicom):
    seg = highdicom.seg.segread("zones.seg.dcm")
    assert np.array_equal(seg.get_pixels_by_source_instance(dicom), np.stack([*TRUTH.values()], -1))
    expected = ["Prostate", "PeripheralZoneOfTheProstate", "TransitionZoneOfTheProstate", "Lesion"]
    for number, keyword in enumerate(expected, 1):
        assert seg.get_segment_description(number).segmented_property_type == getattr(codes.SCT, keyword)


@pytest.mark.parametrize(
    ("name", "category", "kind"),
    [
        ("Seminal vesicles", "AnatomicalStructure", "SeminalVesicle"),
        ("urethra", "AnatomicalStructure", "ProstaticUrethra"),
        ("AFS", "AnatomicalStructure", "AnteriorFibromuscularStromaOfProstate"),
        ("lesion_2", "MorphologicallyAbnormalStructure", "Lesion"),
        ("spacer", "Tissue", "Tissue"),
    ],
)
def test_codes_are_those_of_the_standard(name, category, kind):
    assert category_and_type(Style(name)) == (getattr(codes.SCT, category), getattr(codes.SCT, kind))


@pytest.mark.skipif(not shutil.which("plastimatch"), reason="needs Debian's plastimatch")
def test_plastimatch_reads_each_roi(dicom):
    command = (
        "plastimatch convert --input zones.rtstruct.dcm --fixed in/a.nii.gz --output-prefix read --prefix-format nii"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    for name, expected in TRUTH.items():
        theirs = voxels(f"read/{name.replace('gland', 'Prostate')}.nii") > 0
        assert 2 * (theirs & expected).sum() / (theirs.sum() + expected.sum()) > 0.99


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs Debian's dicom3tools")
@pytest.mark.parametrize("file", ["zones.seg.dcm", "zones.rtstruct.dcm"])
def test_dciodvfy_finds_no_error(dicom, file):
    lines = subprocess.run(["dciodvfy", file], capture_output=True, text=True).stderr.splitlines()
    assert lines and not [line for line in lines if line.startswith("Error")]


@pytest.mark.parametrize("file", ["zones.seg.dcm", "zones.rtstruct.dcm", "zones.seg.nrrd"])
def test_each_format_is_read_back_as_labels(dicom, file):
    write_segments({Style(name): own for name, own in TRUTH.items()}, SCAN.grid, at(Path("truth.seg.nrrd")))
    Path("predicted").mkdir()
    shutil.copy(file, f"predicted/{file}")
    Path("cases.csv").write_text("case,image,mask\nzones,t2,truth.seg.nrrd\n")
    group = prostaray.evaluate("predicted", "cases.csv", "scores", learn="all").groups["all"]
    assert {name: own.regions["whole"]["dsc"].mean for name, own in group.structures.items()} == dict.fromkeys(
        ["pz", "tz", "lesion"], 1
    )


def test_named_predictions_are_scored_against_numbered_references(segment):
    segment("in --out out --write gland,lesion")
    saved(Image(np.where(SPOTS & GLAND.voxels, 2, GLAND.voxels).astype(np.uint8), SCAN.grid), Path("truth/a.nii.gz"))
    summary = prostaray.evaluate("out", "truth", "scores", labels="1,2", learn="lesion=2")
    assert summary.headline["dsc"] == 1 and summary.groups["all"].structures["lesion"].detection["found"] == 1


def test_corrected_zones_are_kept_measured_and_followed(segment):
    command = "in --out out --write pz,tz --format nifti,stl"
    segment(command)
    tz_mesh, image = Path("out/a_tz.stl").read_bytes(), nibabel.load("out/a.nii.gz")
    labels = np.asarray(image.dataobj).copy()
    labels[:, 31:] = 0
    nibabel.save(nibabel.Nifti1Image(labels, image.affine), "out/a.nii.gz")
    _, (result,), notes = segment(command)
    assert result["status"] == "corrected" and np.array_equal(voxels("out/a.nii.gz"), labels.T)
    assert result["pz_volume_ml"] == pytest.approx((labels == 1).sum() * 0.012) != ML["pz"]
    assert result["volume_ml"] == pytest.approx((labels > 0).sum() * 0.012)
    assert (result["tz_volume_ml"], result["lesion_volume_ml"]) == (ML["tz"], ML["lesion"])
    assert "a_pz.stl" in notes and Path("out/a_tz.stl").read_bytes() == tz_mesh
    status, _, error = segment("in --out out")
    assert status == 1 and "left alone" in error and np.array_equal(voxels("out/a.nii.gz"), labels.T)


def test_zones_that_are_not_written_follow_a_corrected_gland_too(segment):
    segment("in --out out")
    write_mask(Image(TRUTH["tz"], SCAN.grid), at(Path("out/a.nii.gz")))
    _, (result,), _ = segment("in --out out")
    assert (result["volume_ml"], result["pz_volume_ml"]) == (ML["tz"], 0)
    assert float(rows("out/results.csv")[0]["tz_volume_ml"]) == ML["tz"]


def test_zones_follow_a_corrected_gland_each_time_and_the_gland_follows_them(segment):
    segment("in --out out --format nrrd")
    segment(command := "in --out out --write pz,tz")
    for shift in (3, -3):
        moved = np.roll(GLAND.voxels, shift, 1)
        write_mask(Image(moved, SCAN.grid), at(Path("out/a.nrrd")))
        _, (result,), _ = segment(command)
        assert np.array_equal(voxels("out/a.nii.gz") > 0, moved)
        assert result["pz_volume_ml"] + result["tz_volume_ml"] == pytest.approx(result["volume_ml"])
    segment("in --out other --format nrrd")
    segment(command := "in --out other --write pz,tz")
    write_mask(Image(TRUTH["tz"] * np.uint8(2), SCAN.grid), at(Path("other/a.nii.gz")), names=["pz", "tz"])
    assert segment(command)[1][0]["volume_ml"] == ML["tz"]
    assert np.array_equal(nrrd.read("other/a.nrrd")[0].T, TRUTH["tz"])


def test_a_value_that_the_user_added_is_not_passed_over(segment):
    segment(command := "in --out out --write pz,tz")
    write_mask(Image(TRUTH["pz"] + TRUTH["tz"] * np.uint8(3), SCAN.grid), at(Path("out/a.nii.gz")), names=["pz", "tz"])
    status, _, error = segment(command)
    assert status == 1 and "gained a value" in error and rows("out/results.csv")[0]["volume_ml"] == ""


def test_other_structures_replace_an_unedited_file_and_the_same_are_skipped(segment):
    segment("in --out out")
    assert "as --write changed" in segment("in --out out --write pz,tz")[2]
    assert voxels("out/a.nii.gz").max() == 2
    assert segment("in --out out --write pz,tz")[1][0]["status"] == "skipped"


def test_numbered_files_are_one_case_and_a_changed_channel_is_segmented_again(segment, model):
    model.specification = replace(model.specification, channels=("T2", "adc"), channel_numbers=(0, 1))
    status, _, error = segment("in/a.nii.gz --out out")
    assert status == 1 and "lacks the channel adc" in error
    saved(SCAN, Path("two/b_0000.nii.gz"))
    for name in ("lesion", "pz"):
        saved(Image(TRUTH[name].astype(np.float32), SCAN.grid), Path("two/b_0001.nii.gz"))
        _, (result,), _ = segment("two --out out")
        assert (result["case"], result["status"], result["lesion_volume_ml"]) == ("b", "done", ML[name])
    both = sitk.Compose([sitk.ReadImage(f"two/b_000{index}.nii.gz") for index in range(2)])
    assert np.array_equal(sitk.GetArrayFromImage(LoadedModel(model).segment(both, write="lesion")), TRUTH["pz"])
    with pytest.raises(prostaray.InputError, match="also takes adc"):
        LoadedModel(model).segment(sitk.ReadImage("in/a.nii.gz"))


def test_structures_are_scored_and_compared_where_they_are_labelled(segment, capsys):
    for case in "bc":
        saved(SCAN, Path(f"in/{case}.nii.gz"))
    one_found_one_missed = SPOTS & GLAND.voxels
    one_found_one_missed[0, :3, :3] = True
    for name, own in (TRUTH | {"lesion": one_found_one_missed, "none": np.zeros_like(SPOTS)}).items():
        write_mask(Image(own, SCAN.grid), at(Path(f"{name}.nii.gz")))
    cells = {"a": "lesion.nii.gz,pz.nii.gz", "b": "none.nii.gz,", "c": ","}
    lines = [f"{case},in/{case}.nii.gz,gland.nii.gz,{own}" for case, own in cells.items()]
    Path("cases.csv").write_text("\n".join(["case,image,mask,mask.lesion,mask.pz", *lines]))
    segment("in --out all --write all")
    structures = prostaray.evaluate("all", "cases.csv", "first").groups["all"].structures
    assert {name: own.cases for name, own in structures.items()} == {"lesion": 2, "pz": 1}
    assert structures["lesion"].detection == {
        "found": 1,
        "missed": 1,
        "false": 3,
        "sensitivity": 0.5,
        "false_per_case": 1.5,
    }
    assert structures["pz"].detection is None and structures["pz"].regions["whole"]["dsc"].mean == 1
    scored = [(row["case"], row["structure"]) for row in rows("first/metrics.csv") if row["region"] == "whole"]
    assert scored == [("a", "gland"), ("a", "lesion"), ("a", "pz"), ("b", "gland"), ("b", "lesion"), ("c", "gland")]
    assert "Structure: lesion" in Path("first/report.html").read_text()

    segment("in --out zones --write tz,pz")
    assert [*prostaray.evaluate("zones", "cases.csv", "second").groups["all"].structures] == ["pz"]
    assert "no prediction holds lesion" in capsys.readouterr().err
    assert run(["compare", "first", "second", "--json"]) == 0
    compared = json.loads(capsys.readouterr().out)["comparisons"]
    assert [(one["structure"], one["cases"], one["metrics"]["dsc"]["run"]) for one in compared] == [
        ("gland", 3, 1),
        ("pz", 1, 1),
    ]
