"""`export`, read back by other libraries."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import highdicom
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import trimesh
from pydicom import uid
from pydicom.sr.codedict import codes
from scipy import ndimage
from scipy.spatial.transform import Rotation

import prostaray
from prostaray.cli.main import run
from prostaray.data.formats.images.itk import from_itk
from prostaray.data.formats.masks import read_mask
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.metrics import dice
from prostaray.jobs.review import history
from prostaray.jobs.review.results import Results
from tests.data.dicom_files import decimals, edit, header, item, save, write_series, write_structure_set
from tests.data.images import at, case_of, listing, oblique_grid, save_segments, saved

MR = replace(oblique_grid(2), shape=(22, 72, 72), spacing_mm=np.array([3.0, 1, 1]))
CENTRE_MM = MR.to_patient(np.array([10.3, 33, 38]))
CT = Grid((44, 90, 90), np.array([2.0, 1.1, 1.1]), CENTRE_MM - [50, 47, 43])
TEMPLATE = """
- {name: Prostata, type: organ, colour: "255,170,0"}
- {name: CTV_6000, margin_mm: 3, Color: [0, 200, 0]}
- name: Zielvolumen Ü
  from: CTV_6000
  type: PTV
  colour: "#ff0010"
  margin_mm: 7, posterior=4
"""


def ball(grid, radius_mm=18, centre_mm=CENTRE_MM):
    return np.linalg.norm(grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1)) - centre_mm, axis=-1) < radius_mm


def voxels(file):
    return sitk.GetArrayFromImage(sitk.ReadImage(file))


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def write_ct(folder, grid=CT, like="mr", **attributes):
    mr = pydicom.dcmread(next(Path(like).iterdir()))
    own = {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "SeriesDescription": "planning",
        "PatientID": mr.PatientID,
    }
    own |= {"StudyID": "1", "RescaleSlope": 1, "RescaleIntercept": 0, "FrameOfReferenceUID": mr.FrameOfReferenceUID}
    write_series(Image(np.ones(grid.shape), grid), Path(folder), **own | attributes)


def by_plastimatch(rtstruct, series):
    """Each structure's centres, in the patient."""
    command = [
        tool("plastimatch"),
        "convert",
        "--input",
        rtstruct,
        "--referenced-ct",
        series,
        "--output-prefix",
        "read",
    ]
    subprocess.run([*command, "--prefix-format", "nrrd"], check=True, capture_output=True)
    return {file.stem: voxels(file) > 0 for file in Path("read").iterdir()}


@pytest.fixture(autouse=True)
def files(model):
    write_series(Image(ball(MR) * 900.0, MR), Path("mr"))
    saved(Image(ball(MR), MR), Path("mask.nii.gz"))


def export(command):
    return run(["export", *command.split()])


def test_a_mask_goes_to_every_format_and_back():
    assert export("mask.nii.gz --scan mr --out out --format nrrd,seg.nrrd,mha,tiff,rtstruct,seg,stl,ply,vtk,csv") == 0
    assert len(listing(Path("out"))) == 10
    assert trimesh.load("out/mask.stl").center_mass == pytest.approx(CENTRE_MM, abs=0.2)
    assert pydicom.dcmread("out/mask.rtstruct.dcm").StructureSetROISequence[0].ROIGenerationAlgorithm == "MANUAL"
    for ending in ("nrrd", "seg.nrrd", "mha", "tif", "rtstruct.dcm", "seg.dcm"):
        assert export(f"out/mask.{ending} --scan mr --out back.nii.gz") == 0
        assert np.array_equal(voxels("back.nii.gz"), ball(MR))
    assert export("mask.nii.gz --out alone.stl") == 0
    assert trimesh.load("alone.stl").center_mass == pytest.approx(CENTRE_MM, abs=0.2)


def test_a_template_gives_gland_ctv_and_ptv_on_the_planning_ct():
    write_ct("ct")
    Path("clinic.yaml").write_text(TEMPLATE, encoding="utf-8")
    assert (
        export("mask.nii.gz --scan mr --onto ct --template clinic.yaml --out out --format rtstruct,seg,seg.nrrd") == 0
    )
    written, ct = pydicom.dcmread("out/mask.rtstruct.dcm"), pydicom.dcmread("ct/IM4_0000")
    assert [roi.ROIName for roi in written.StructureSetROISequence] == ["Prostata", "CTV_6000", "Zielvolumen Ü"]
    assert [one.RTROIInterpretedType for one in written.RTROIObservationsSequence] == ["ORGAN", "CTV", "PTV"]
    assert [one.ROIDisplayColor for one in written.ROIContourSequence] == [[255, 170, 0], [0, 200, 0], [255, 0, 16]]
    assert written.StudyInstanceUID == ct.StudyInstanceUID
    seg = highdicom.seg.segread("out/mask.seg.dcm")
    kinds = [seg.get_segment_description(number).segmented_property_type for number in (1, 2, 3)]
    assert kinds == [codes.SCT.Prostate, codes.SCT.CTV, codes.SCT.PTV]
    assert nrrd.read_header("out/mask.seg.nrrd")["Segment1_Color"] == "0.000 0.784 0.000"

    found = by_plastimatch("out/mask.rtstruct.dcm", "ct")
    gland, ctv, ptv = (found[name] for name in sorted(found, key=lambda name: found[name].sum()))
    assert dice(gland, ball(CT)) > 0.98 and dice(ctv, ball(CT, 21)) > 0.98
    offsets_mm = CT.to_patient(np.argwhere(ptv)) - CENTRE_MM
    assert offsets_mm.max(0)[:2] == pytest.approx([28, 25], abs=1.3) and offsets_mm.min(0)[:2] == pytest.approx(
        [-28, -28], abs=1.3
    )
    for file in ("out/mask.rtstruct.dcm", "out/mask.seg.dcm"):
        report = subprocess.run([tool("dciodvfy"), file], capture_output=True, text=True, errors="replace").stderr
        assert [line for line in report.splitlines() if line.startswith("Error")] == []


def write_registration(path, frame, matrices):
    """`matrices` take each frame's points into `frame`."""
    items = [
        item(
            FrameOfReferenceUID=own,
            MatrixRegistrationSequence=[
                item(MatrixSequence=[item(FrameOfReferenceTransformationMatrix=decimals(step)) for step in steps])
            ],
        )
        for own, steps in matrices.items()
    ]
    described = header(SOPClassUID=uid.SpatialRegistrationStorage, Modality="REG", FrameOfReferenceUID=frame)
    save(item(**described, SOPInstanceUID=uid.generate_uid(), RegistrationSequence=items), Path(path))


@pytest.mark.parametrize("kind", ["in the CT's frame", "in the MR's frame", "in two steps", "tfm", "h5", "plastimatch"])
def test_a_registration_is_applied_in_its_own_direction(kind):
    turn, shift = np.eye(4), np.eye(4)
    turn[:3, :3], shift[:3, 3] = Rotation.from_euler("zx", [25, -12], degrees=True).as_matrix(), (31, -44, 17)
    mr_to_ct, spot_mm = shift @ turn, CENTRE_MM + np.array([19, 0, 6])
    moved = [(mr_to_ct @ [*point, 1])[:3] for point in (CENTRE_MM, spot_mm)]
    grid = replace(CT, origin_mm=moved[0] - [52, 45, 41])
    write_ct("ct", grid, FrameOfReferenceUID=uid.generate_uid())
    saved(Image(ball(MR) | ball(MR, 10, spot_mm), MR), Path("mask.nii.gz"))
    mr, ct = (pydicom.dcmread(f"{folder}/IM4_0000").FrameOfReferenceUID for folder in ("mr", "ct"))
    ct_to_mr, file = np.linalg.inv(mr_to_ct), "reg.dcm"
    if kind in ("tfm", "h5", "plastimatch"):
        file = "reg.h5" if kind == "h5" else "reg.tfm"
        sitk.WriteTransform(sitk.AffineTransform(ct_to_mr[:3, :3].ravel(), ct_to_mr[:3, 3]), file)
    if kind == "plastimatch":
        command = [tool("plastimatch"), "xf-convert", "--input", file, "--output-dicom", "reg"]
        subprocess.run([*command, "--fixed-rcs", "ct", "--moving-rcs", "mr"], check=True, capture_output=True)
        (file,) = Path("reg").iterdir()
    elif kind == "in the MR's frame":
        write_registration(file, mr, {ct: [ct_to_mr]})
    elif kind.startswith("in"):
        write_registration(file, ct, {ct: [np.eye(4)], mr: [turn, shift] if kind == "in two steps" else [mr_to_ct]})
    assert export("mask.nii.gz --scan mr --onto ct --out moved.nii.gz") == 1
    assert export(f"mask.nii.gz --scan mr --onto ct --transform {file} --out moved.nii.gz") == 0
    assert dice(voxels("moved.nii.gz") > 0, ball(grid, 18, moved[0]) | ball(grid, 10, moved[1])) > 0.975


def test_our_structures_are_added_to_an_unapproved_copy_and_theirs_stay():
    theirs = write_structure_set({"Blase Ü": Image(ball(MR, 8), MR)}, Path("mr"), Path("theirs.dcm"))
    edit(theirs, ApprovalStatus="APPROVED", ReviewerName="A^B", SpecificCharacterSet="ISO_IR 100")
    before = theirs.read_bytes()
    assert export("mask.nii.gz --scan mr --name 前立腺 --margin-mm 5 --add-to theirs.dcm --out both.dcm") == 0
    old, new = pydicom.dcmread(theirs), pydicom.dcmread("both.dcm")
    assert theirs.read_bytes() == before and (new.ApprovalStatus, "ReviewerName" in new) == ("UNAPPROVED", False)
    assert new.SOPInstanceUID == new.file_meta.MediaStorageSOPInstanceUID != old.SOPInstanceUID
    assert (new.ROIContourSequence[0], new.StructureSetROISequence[0]) == (
        old.ROIContourSequence[0],
        old.StructureSetROISequence[0],
    )
    assert dice(read_mask(case_of("mr", "both.dcm", structure="前立腺"), MR).voxels, ball(MR, 23)) > 0.98
    assert export("mask.nii.gz --scan mr --name 前立腺 --add-to both.dcm --out again.dcm") == 1
    assert export("mask.nii.gz --scan mr --add-to both.dcm --out both.dcm") == 1


def test_a_hole_is_one_keyhole_contour_that_plastimatch_fills_rightly():
    grid = replace(CT, shape=(30, 80, 80))
    write_ct("ct", grid)
    ring = ball(grid) & ~ball(grid, 5, CENTRE_MM + [7, 0, 0]) & ~ball(grid, 4, CENTRE_MM - [7, 0, 0])
    saved(Image(ring, grid), Path("ring.nii.gz"))
    assert export("ring.nii.gz --scan ct --out ring.rtstruct.dcm") == 0
    assert len(pydicom.dcmread("ring.rtstruct.dcm").ROIContourSequence[0].ContourSequence) == ring.any((1, 2)).sum()
    assert np.array_equal(by_plastimatch("ring.rtstruct.dcm", "ct")["Prostate"], ring)


def test_several_structures_keep_their_names_and_one_can_be_chosen():
    front = ball(MR) & (np.indices(MR.shape)[1] < 33)
    save_segments(
        [("TZ", 0, 1), ("PZ", 0, 2), ("Rectum", 1, 1)], [2 * ball(MR) - front, ~ball(MR, 30)], MR, Path("z.seg.nrrd")
    )
    (result,) = prostaray.export("z.seg.nrrd", "all.rtstruct.dcm", scan="mr")
    assert list(result.volumes_ml) == ["TZ", "PZ", "Rectum"] and result.volumes_ml["TZ"] == pytest.approx(
        front.sum() * 0.003
    )
    prostaray.export("all.rtstruct.dcm", "zones.nii.gz", scan="mr", write="pz,tz")
    assert np.array_equal(voxels("zones.nii.gz"), ball(MR).astype(int) + front)
    prostaray.export("zones.nii.gz", "gland.nii.gz", margin_mm={"posterior": 4})
    assert 0 < voxels("gland.nii.gz").sum() - ball(MR).sum() < 0.2 * ball(MR).sum()


def test_a_reviewed_folder_is_exported_without_its_rejected_cases(segment):
    for name in "ab":
        write_series(Image(ball(MR) * 900.0 + ord(name), MR), Path("in", name))
    segment("in --out masks")
    results = Results(at("masks"))
    a, b = sorted(results.worklist(), key=lambda entry: entry.name)
    corrected = results.click(a.key, a.version, (CENTRE_MM + [23, 0, 0]).tolist()).masks["gland"].voxels
    results.write_files(a.key)
    results.change(b.key, b.version, lambda now: history.decide(now, "rejected", "an artefact"))
    for out, options in {"out": "", "paired": "--scan in"}.items():
        assert export(f"masks --out {out} --format rtstruct {options}") == 0 and listing(Path(out)) == [
            "a.rtstruct.dcm"
        ]
        assert np.array_equal(read_mask(case_of("in/a", f"{out}/a.rtstruct.dcm"), MR).voxels, corrected)
        assert (
            pydicom.dcmread(f"{out}/a.rtstruct.dcm").StructureSetROISequence[0].ROIGenerationAlgorithm
            == "SEMIAUTOMATIC"
        )
    assert export("masks/b.nii.gz --out b.seg.dcm") == 0
    assert pydicom.dcmread("b.seg.dcm").SegmentSequence[0].SegmentAlgorithmType == "AUTOMATIC"


def test_a_bad_mask_in_a_folder_stops_no_other():
    for name in "ab":
        saved(Image(ball(MR), MR), Path(f"masks/{name}_seg.nii.gz"))
    Path("masks/a_seg.nii.gz").write_bytes(b"damaged")
    assert export("masks --out out --format stl") == 1 and listing(Path("out")) == ["b.stl"]


def test_only_its_own_unchanged_output_is_replaced(capsys):
    assert [export(f"mask.nii.gz --out ptv.nii.gz --margin-mm {mm}") for mm in (3, 19)] == [0, 0]
    assert "leaves the scan" in capsys.readouterr().err
    saved(Image(ball(MR, 9), MR), Path("ptv.nii.gz"))
    assert export("mask.nii.gz --out ptv.nii.gz") == export("mask.nii.gz --out mask.nii.gz --margin-mm 2") == 1
    assert np.array_equal(voxels("ptv.nii.gz"), ball(MR, 9)) and np.array_equal(voxels("mask.nii.gz"), ball(MR))


def test_a_2d_mask_takes_one_margin_for_all_directions():
    sitk.WriteImage(sitk.ReadImage("mask.nii.gz")[:, :, 10] * 255, "slice.png")
    prostaray.export("slice.png", "grown.png", spacing_mm=0.5, margin_mm=2)
    assert np.ptp(np.flatnonzero(voxels("grown.png").any(0))) == np.ptp(np.flatnonzero(voxels("slice.png").any(0))) + 8
    with pytest.raises(prostaray.InputError, match="one margin for all"):
        prostaray.export("slice.png", "grown.png", spacing_mm=0.5, margin_mm="2,posterior=1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--margin-mm 7,5", "decimal point"),
        ("--margin-mm 7,back=5", "posterior"),
        ("--margin-mm -2", "not a margin"),
        ("--margin-mm 900", "not a margin"),
        ("--colour 256,0,0", "not a colour"),
        ("--type bone", "organ"),
        ("--name a\\b", "backslash"),
        ("--write sv", "no structure 'sv'"),
        ("--template typo.yaml", "`margins` is not one of"),
        ("--template comment.yaml", "in quotes"),
        ("--template twice.yaml", "both be named"),
        ("--template twice.yaml --name PTV", "A template says it all"),
        ("--onto other", "different Patient IDs"),
        ("--onto far", "wholly outside"),
        ("--onto mask.nii.gz", "Only DICOM says"),
        ("--onto far --transform mr/IM4_0000", "no registration"),
        ("--onto far --transform typo.tfm", "no ITK transform"),
        ("--transform typo.tfm", "--onto"),
        ("--add-to none.dcm", "does not exist"),
    ],
)
def test_what_cannot_be_meant_is_refused_and_writes_nothing(options, cause, capsys):
    for name, text in {
        "typo": "- {name: A, margins: 3}",
        "comment": "- name: A\n  colour: #ff0000",
        "twice": "[{name: A}, {name: a}]",
    }.items():
        Path(f"{name}.yaml").write_text(text)
    Path("typo.tfm").write_text("none")
    write_ct("other", replace(CT, shape=(3, 9, 9)), PatientID="another")
    write_ct("far", replace(CT, shape=(3, 9, 9), origin_mm=CT.origin_mm + 400))
    assert export(f"mask.nii.gz --scan mr --out out.rtstruct.dcm {options}") == 1
    assert cause in " ".join(capsys.readouterr().err.split()) and not Path("out.rtstruct.dcm").exists()


def test_the_real_series_goes_to_gland_ctv_and_ptv_on_another_grid(real_data):
    series = real_data / "formats/prostatex-dicom"
    scan, mask = prostaray.read(series), prostaray.load().segment(series)
    centre_mm = from_itk(mask).grid.to_patient(np.argwhere(sitk.GetArrayFromImage(mask)).mean(0))
    sitk.WriteImage(mask := prostaray.correct(scan, mask, [centre_mm + [3, -24, 0]]), "corrected.nii.gz")
    grid = Grid((50, 120, 120), np.array([2.0, 0.98, 0.98]), centre_mm - [60, 58, 49])
    write_ct("ct", grid, like=series)
    Path("clinic.yaml").write_text(
        "[{name: Prostate}, {name: CTV, margin_mm: 3}, {name: PTV, margin_mm: '7,posterior=5'}]"
    )
    prostaray.export("corrected.nii.gz", "rs.rtstruct.dcm", scan=series, onto="ct", template="clinic.yaml")
    found = by_plastimatch("rs.rtstruct.dcm", "ct")

    ct = prostaray.read("ct")
    fine = sitk.Image(
        [int(size * step / 0.5) for size, step in zip(ct.GetSize(), ct.GetSpacing(), strict=True)], sitk.sitkUInt8
    )
    fine.SetOrigin(ct.GetOrigin()), fine.SetSpacing([0.5] * 3)
    gland = sitk.Resample(sitk.Cast(mask, sitk.sitkFloat32), fine) > 0.5
    outside = sitk.GetArrayFromImage(gland) == 0
    for name, (radii_mm, shift_mm) in {
        "Prostate": ((0, 0, 0), 0),
        "CTV": ((3, 3, 3), 0),
        "PTV": ((7, 6, 7), 1),
    }.items():
        steps = 0.5 / np.add(radii_mm, 0.15)  # voxels' centres lie a little inside the surface
        grown = sitk.GetImageFromArray((ndimage.distance_transform_edt(outside, steps) <= 1).astype(np.uint8))
        grown.CopyInformation(gland)
        expected = sitk.Resample(grown, ct, sitk.TranslationTransform(3, (0, shift_mm, 0)), sitk.sitkNearestNeighbor)
        assert dice(found[name], sitk.GetArrayFromImage(expected) > 0) > 0.97, name
    report = subprocess.run([tool("dciodvfy"), "rs.rtstruct.dcm"], capture_output=True, text=True).stderr
    assert [line for line in report.splitlines() if line.startswith("Error")] == []
