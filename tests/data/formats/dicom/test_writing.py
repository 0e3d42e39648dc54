"""pydicom and highdicom write; GDCM (in SimpleITK), plastimatch and dicom3tools read."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from matplotlib.path import Path as Polygon

from prostaray.data.formats.dicom.segmentations import write_seg
from prostaray.data.formats.dicom.structure_sets import write_rtstruct
from prostaray.data.formats.images.itk import from_itk
from prostaray.data.formats.images.writing import write_mask
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import open_scan
from prostaray.data.structures import Style
from prostaray.geometry.image import Image
from tests.data import images
from tests.data.dicom_files import PRIVATE, edit, write_enhanced, write_series
from tests.data.images import at, case_of, points_of, same_points, scan_and_mask


def export(source, folder, mask_of=lambda image: image.voxels > images.GLAND_LEVEL):
    scan = open_scan(case_of(source, series="4"))
    mask = Image(mask_of(scan.image), scan.image.grid)
    write_rtstruct({Style("Prostate"): mask}, scan.series, at(folder / "rs.dcm"))
    write_seg({Style("Prostate"): mask}, scan.series, at(folder / "seg.dcm"))
    return mask


def seg_points_by_gdcm(path):
    image = from_itk(sitk.ReadImage(path)).grey(None, None)
    return points_of(Image(image.voxels > 0, image.grid))


@pytest.mark.parametrize("seed", range(48))
def test_any_orientation_from_dicom_to_dicom(tmp_path, seed):
    scan, truth = scan_and_mask(seed, (5, 8, 9))
    write_series(scan.reordered(images.ORIENTATIONS[seed]), tmp_path / "t2")
    mask = export(tmp_path / "t2", tmp_path)
    assert same_points(points_of(mask), points_of(truth))
    assert same_points(seg_points_by_gdcm(tmp_path / "seg.dcm"), points_of(truth))
    for name in ("rs.dcm", "seg.dcm"):
        assert np.array_equal(read_mask(case_of(tmp_path / name, tmp_path / name), truth.grid).voxels, truth.voxels)


def test_contours_and_frames_refer_to_the_slices_that_they_lie_on(tmp_path):
    scan, truth = scan_and_mask()
    sources = [
        pydicom.dcmread(path)
        for path in write_series(scan, tmp_path / "t2", PatientName="Müller^Jörg", SpecificCharacterSet="ISO_IR 100")
    ]
    slice_of = {source.SOPInstanceUID: index for index, source in enumerate(sources)}
    export(tmp_path / "t2", tmp_path)
    structures, seg = pydicom.dcmread(tmp_path / "rs.dcm"), pydicom.dcmread(tmp_path / "seg.dcm")
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID", "PatientID", "PatientName"):
        assert structures[keyword].value == seg[keyword].value == sources[0][keyword].value
    filled = np.zeros_like(truth.voxels)
    centres = np.argwhere(np.ones(filled.shape[1:]))
    for contour in structures.ROIContourSequence[0].ContourSequence:
        index = slice_of[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        points = scan.grid.to_index(np.array(contour.ContourData, float).reshape(-1, 3))
        assert np.allclose(points[:, 0], index, atol=1e-3)
        filled[index] ^= Polygon(points[:, 1:]).contains_points(centres).reshape(filled.shape[1:])
    assert np.array_equal(filled, truth.voxels)
    for frame, groups in zip(seg.pixel_array, seg.PerFrameFunctionalGroupsSequence, strict=True):
        index = slice_of[groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
        assert np.array_equal(frame, truth.voxels[index])


def test_an_enhanced_source(tmp_path):
    scan, truth = scan_and_mask()
    source = write_enhanced(scan, tmp_path / "t2.dcm")
    export(source, tmp_path)
    assert same_points(seg_points_by_gdcm(tmp_path / "seg.dcm"), points_of(truth))
    frames = pydicom.dcmread(source).PerFrameFunctionalGroupsSequence
    for contour in pydicom.dcmread(tmp_path / "rs.dcm").ROIContourSequence[0].ContourSequence:
        corner = frames[contour.ContourImageSequence[0].ReferencedFrameNumber - 1].PlanePositionSequence[0]
        indices = scan.grid.to_index(np.array([corner.ImagePositionPatient, contour.ContourData[:3]], float))
        assert indices[0, 0] == pytest.approx(indices[1, 0], abs=1e-3)


def test_an_empty_mask_is_still_written(tmp_path):
    write_series(scan_and_mask()[0], tmp_path / "t2")
    mask = export(tmp_path / "t2", tmp_path, lambda image: image.voxels < 0)
    for name in ("rs.dcm", "seg.dcm"):
        assert not read_mask(case_of(tmp_path / "t2", tmp_path / name), mask.grid).voxels.any()


@pytest.fixture(params=["phantom", "prostatex"])
def exported(request, tmp_path):
    if request.param == "phantom":
        source = tmp_path / "t2"
        write_series(scan_and_mask(shape=(8, 40, 48))[0], source)
    else:
        source = request.getfixturevalue("real_data") / "formats" / "prostatex-dicom"
    mask = export(source, tmp_path, lambda image: scan_and_mask(shape=image.grid.shape)[1].voxels)
    write_mask(mask, at(tmp_path / "mask.nii.gz"))
    return tmp_path


def test_gdcm_reads_the_seg_as_the_nifti_mask(exported):
    nifti = sitk.ReadImage(exported / "mask.nii.gz")
    seg = sitk.Resample(sitk.ReadImage(exported / "seg.dcm"), nifti, interpolator=sitk.sitkNearestNeighbor)
    assert np.array_equal(sitk.GetArrayFromImage(seg) > 0, sitk.GetArrayFromImage(nifti))


@pytest.mark.skipif(not shutil.which("plastimatch"), reason="needs Debian's plastimatch")
def test_plastimatch_reads_the_rtstruct_as_the_nifti_mask(exported):
    command = "plastimatch convert --input rs.dcm --fixed mask.nii.gz --output-prefix read --prefix-format nii"
    subprocess.run(command.split(), cwd=exported, check=True, capture_output=True)
    ours, theirs = (
        sitk.GetArrayFromImage(sitk.ReadImage(exported / name)) > 0 for name in ("mask.nii.gz", "read/Prostate.nii")
    )
    assert 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()) > 0.995


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs Debian's dicom3tools")
def test_dciodvfy_finds_no_error(exported):
    for name, kind in {"rs.dcm": "RTStructureSet", "seg.dcm": "Segmentation"}.items():
        lines = subprocess.run(["dciodvfy", exported / name], capture_output=True, text=True).stderr.splitlines()
        assert kind in lines
        assert [line for line in lines if line.startswith("Error")] == []


@pytest.mark.parametrize(
    "attributes",
    [
        {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎"},
        {"SpecificCharacterSet": ["", "ISO 2022 IR 149"], "PatientName": "Hong^Gildong=洪^吉洞=홍^길동"},
        {"PatientBirthDate": "00000000", "PatientSex": "ANON", "StudyDate": "YYYYMMDD", "StudyTime": "removed"},
        {"PatientName": "Anonymous", "AccessionNumber": "A" * 30, "PatientAge": "old"},
    ],
)
def test_headers_that_highdicom_would_refuse(tmp_path, attributes):
    scan, truth = scan_and_mask()
    for index, path in enumerate(write_series(scan, tmp_path / "t2")):
        noisy = [f"{value + index * 1e-10:.12f}" for value in pydicom.dcmread(path).ImageOrientationPatient]
        edit(path, ImageOrientationPatient=noisy, **attributes)
    export(tmp_path / "t2", tmp_path)
    assert same_points(seg_points_by_gdcm(tmp_path / "seg.dcm"), points_of(truth))
    for name in ("rs.dcm", "seg.dcm"):
        written = pydicom.dcmread(tmp_path / name)
        assert written.PatientName == attributes.get("PatientName", PRIVATE["PatientName"])
        assert written.PatientBirthDate == written.PatientSex == ""


def test_an_enhanced_source_with_all_its_geometry_in_the_frames_own_groups(tmp_path):
    scan, truth = scan_and_mask()
    source = pydicom.dcmread(write_enhanced(scan, tmp_path / "t2.dcm"))
    for groups in source.PerFrameFunctionalGroupsSequence:
        groups.update(source.SharedFunctionalGroupsSequence[0])
    del source.SharedFunctionalGroupsSequence
    source.save_as(tmp_path / "t2.dcm")
    export(tmp_path / "t2.dcm", tmp_path)
    assert same_points(seg_points_by_gdcm(tmp_path / "seg.dcm"), points_of(truth))
    for groups in pydicom.dcmread(tmp_path / "seg.dcm").PerFrameFunctionalGroupsSequence:
        (named,) = groups.DerivationImageSequence[0].SourceImageSequence
        places = (groups, source.PerFrameFunctionalGroupsSequence[named.ReferencedFrameNumber - 1])
        assert named.ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert np.allclose(*(one.PlanePositionSequence[0].ImagePositionPatient for one in places), atol=1e-3)
