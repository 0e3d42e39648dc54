"""Which label file, and which of its structures, is a scan's reference."""

import zlib
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from prostaray.data.cohorts.datasets import ReadOptions, read_cases
from prostaray.data.formats.dicom.segmentations import write_seg
from prostaray.data.formats.dicom.structure_sets import write_rtstruct
from prostaray.data.formats.masks import open_reference, read_mask
from prostaray.data.formats.scans import open_scan
from prostaray.data.structures import Style
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from tests.data.dicom_files import decimals, edit, item, write_segmentation, write_series, write_structure_set
from tests.data.images import at, case_of, scan_and_mask

SCAN, MASK = scan_and_mask()
SHIFTED = Image(np.roll(MASK.voxels, 2, 2), MASK.grid)


@pytest.fixture
def study(tmp_path):
    write_series(SCAN, tmp_path / "t2", StudyInstanceUID="1.2.3")
    return tmp_path


def reference(folder, **options):
    (case,) = read_cases(str(folder), ReadOptions(**options))
    return open_reference(case, SCAN.grid)


@pytest.mark.parametrize("write", [write_rtstruct, write_seg])
def test_our_own_output_is_a_reference_only_if_it_is_named_or_edited(study, write):
    series = open_scan(case_of(study / "t2")).series
    write({Style("Prostate"): SHIFTED}, series, at(study / "ours.dcm"))
    with pytest.raises(InputError, match="own output"):
        reference(study)
    with pytest.raises(InputError, match="own unreviewed output"):
        open_reference(case_of(study / "t2", study), SCAN.grid)
    assert open_reference(case_of(study / "t2", study / "ours.dcm"), SCAN.grid).drawn_by == "model"

    write_structure_set({"Prostate_MR": MASK, "Rectum": SHIFTED}, study / "t2", study / "manual.dcm")
    assert reference(study).origin == "manual.dcm, 'Prostate_MR'"
    assert np.array_equal(reference(study).image.voxels, MASK.voxels)
    write({Style("Prostate"): SHIFTED}, series, at(study / "ours.dcm"), "corrected")
    with pytest.raises(InputError, match="several label files"):
        reference(study)


@pytest.mark.parametrize("name", ["prostate", "Prostate_MR", "ProstateT2", "whole gland", "Segment_1"])
def test_a_lone_structure_is_taken_if_it_is_the_gland_or_has_no_name(study, name):
    write_structure_set({name: MASK}, study / "t2", study / "rs.dcm")
    assert reference(study).structures == (name,)


@pytest.mark.parametrize("name", ["Rectum", "PTV_Prostate", "Prostate+SV", "Prostate PZ", "CTV", "Lesion 1"])
def test_any_other_has_to_be_asked_for(study, name):
    write_structure_set({name: MASK}, study / "t2", study / "rs.dcm")
    with pytest.raises(InputError, match="Name the gland with --structure"):
        reference(study)
    assert reference(study, structure=name).structures == (name,)


def test_a_named_series_decides_between_repeats_in_one_frame_of_reference(study):
    write_series(SCAN, study / "repeat", StudyInstanceUID="1.2.3", SeriesNumber=9)
    write_segmentation(MASK.voxels, study / "t2", study / "first.dcm")
    with pytest.raises(InputError, match="has no mask"):
        reference(study, series="9")
    with pytest.raises(InputError, match="names another series"):
        read_mask(case_of(study / "repeat", study / "first.dcm"), SCAN.grid)
    write_segmentation(SHIFTED.voxels, study / "repeat", study / "second.dcm")
    assert [reference(study, series=number).file.name for number in "49"] == ["first.dcm", "second.dcm"]


@pytest.mark.parametrize("packing", ["RLE of bits", "RLE of bytes", "deflate"])
def test_compressed_one_bit_frames(study, packing):
    def rle(data):
        runs = b"".join(bytes([len(data[i : i + 128]) - 1]) + data[i : i + 128] for i in range(0, len(data), 128))
        return np.array([1, 64, *[0] * 14], "<u4").tobytes() + runs

    seg = pydicom.dcmread(write_segmentation(MASK.voxels, study / "t2", study / "seg.dcm"))
    frames = [
        (f if packing == "RLE of bytes" else np.packbits(f, bitorder="little")).tobytes() for f in seg.pixel_array
    ]
    seg.PixelData = encapsulate([zlib.compress(one, wbits=-15) if packing == "deflate" else rle(one) for one in frames])
    seg["PixelData"].VR, seg["PixelData"].is_undefined_length = "OB", True
    seg.file_meta.TransferSyntaxUID = "1.2.840.10008.1.2.8.1" if packing == "deflate" else uid.RLELossless
    pydicom.dcmwrite(study / "seg.dcm", seg, implicit_vr=False, little_endian=True, force_encoding=True)
    assert np.array_equal(reference(study).image.voxels, MASK.voxels)


def with_contours(study, change):
    path = write_structure_set({"Prostate": MASK}, study / "t2", study / "rs.dcm")
    contours = list(pydicom.dcmread(path).ROIContourSequence[0].ContourSequence)
    edit(path, ROIContourSequence=[item(ReferencedROINumber=1, ContourSequence=own) for own in change(contours)])
    return reference(study).image.voxels


def changed(contours, kind="CLOSED_PLANAR", points=lambda points_mm: points_mm):
    return [
        item(ContourGeometricType=kind, ContourData=decimals(points(np.reshape(one.ContourData, (-1, 3)))))
        for one in contours
    ]


def dense(points_mm):
    """Too long for an explicit length field."""
    return np.repeat(points_mm, 3000 // len(points_mm) + 1, axis=0)


@pytest.mark.parametrize(
    "change",
    [
        lambda contours: [contours + deepcopy(contours)],
        lambda contours: [contours, deepcopy(contours)],
        lambda contours: [contours[:2], contours[2:]],
        lambda contours: [changed(contours, "OPEN_PLANAR")],
        lambda contours: [changed(contours, "CLOSEDPLANAR_XOR")],
        lambda contours: [changed(contours, points=dense)],
        lambda contours: [contours + changed(contours, points=lambda points: points + SCAN.grid.axes[:, 0])],
        lambda contours: [contours + changed(contours[:1], "POINT", lambda points: points[0])],
    ],
)
@pytest.mark.filterwarnings("ignore:.*exceeds the size")
def test_legal_but_unusual_contours_give_the_same_mask(study, change):
    assert np.array_equal(with_contours(study, change), MASK.voxels)


def test_contours_that_cross_are_joined(study):
    step_mm = 2 * SCAN.grid.spacing_mm[2] * SCAN.grid.axes[:, 2]
    voxels = with_contours(study, lambda contours: [contours + changed(contours, points=lambda own: own + step_mm)])
    assert np.array_equal(voxels, MASK.voxels | SHIFTED.voxels)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda contours: [], "no closed contour for 'Prostate'"),
        (lambda contours: [changed(contours, "POINT", lambda points: points[0])], "no closed contour"),
        (
            lambda contours: [changed(contours, "OPEN_PLANAR", lambda points: points[: len(points) // 2])],
            "open contour",
        ),
    ],
)
def test_a_structure_that_encloses_nothing_is_no_empty_reference(study, change, message):
    with pytest.raises(InputError, match=message):
        with_contours(study, change)


def test_a_number_that_no_structure_has_is_refused(study):
    write_structure_set({"Prostate": MASK}, study / "t2", study / "rs.dcm")
    with pytest.raises(InputError, match="no structures with the label 2"):
        read_mask(replace(read_cases(str(study))[0], labels=(2,)), SCAN.grid)
