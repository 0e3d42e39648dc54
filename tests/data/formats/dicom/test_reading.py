import re
import shutil
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.sr.codedict import codes

from prostaray.data.cohorts.checks import inspect_case
from prostaray.data.cohorts.datasets import ReadOptions, read_cases
from prostaray.data.formats.images.itk import from_itk
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.models.methods import METHODS
from tests.data import dicom_files, images
from tests.data.dicom_files import edit, item, tissue_region, write_series, write_structure_set, write_ultrasound
from tests.data.images import affine_of, case_of, scan_and_mask

SCAN, MASK = scan_and_mask()
SAGITTAL = SCAN.reordered(np.eye(3))


def assert_is_the_scan(image):
    assert np.array_equal(image.voxels, SCAN.voxels)
    assert np.allclose(affine_of(image.grid), affine_of(SCAN.grid), atol=1e-3)


def test_shuffled_nested_oblique_slices_among_stray_files(tmp_path):
    paths = write_series(SCAN, tmp_path / "a" / "b")
    assert_is_the_scan(from_itk(sitk.ReadImage(paths)).grey(None, None))
    paths[2].rename(tmp_path / "a" / "moved.IMA")
    for name, content in {"notes.txt": b"hello", "empty": b"", "viewer.exe": bytes(500)}.items():
        (tmp_path / name).write_bytes(content)
    assert_is_the_scan(read_scan(case_of(tmp_path)))


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, "JPEG", "JPEG2000"])
def test_compressed_pixels(tmp_path, syntax):
    for path in write_series(SCAN, tmp_path / "series"):
        dicom_files.compress(path, syntax)
        edit(path, RescaleSlope=2, RescaleIntercept=-5)
    assert np.array_equal(read_scan(case_of(tmp_path / "series")).voxels, SCAN.voxels * 2 - 5)


def test_enhanced_mr_with_a_scale_for_each_frame(tmp_path):
    slopes = np.arange(1.0, 9)
    scan = read_scan(case_of(dicom_files.write_enhanced(SCAN, tmp_path / "a.dcm", slopes.tolist())))
    assert_is_the_scan(Image(scan.voxels / slopes[:, None, None], scan.grid))


def test_missing_and_duplicate_slices_are_named_by_position(tmp_path):
    paths = write_series(SCAN, tmp_path)
    at_mm = [
        f"{SCAN.grid.to_patient(np.array([index, 0, 0])) @ -np.cross(*SCAN.grid.axes.T[1:]):.2f}" for index in range(8)
    ]
    shutil.copy(paths[3], tmp_path / "copy")
    with pytest.raises(InputError, match=f"duplicate slices at {at_mm[3]} mm"):
        read_scan(case_of(tmp_path))
    paths[3].unlink()
    (tmp_path / "copy").unlink()
    with pytest.raises(InputError, match=f"missing slices between {at_mm[2]} and {at_mm[4]} mm"):
        read_scan(case_of(tmp_path))


def test_every_second_slice_missing(tmp_path):
    for path in write_series(SCAN, tmp_path, SpacingBetweenSlices=4)[::2]:
        path.unlink()
    with pytest.raises(InputError, match="missing slices"):
        read_scan(case_of(tmp_path))


def test_a_slice_out_of_line(tmp_path):
    paths = write_series(SCAN, tmp_path)
    edit(paths[4], ImagePositionPatient=dicom_files.decimals(SCAN.grid.to_patient(np.array([4, 2, 0]))))
    with pytest.raises(InputError, match="out of line"):
        read_scan(case_of(tmp_path))


@pytest.mark.parametrize("kept_bytes", [0, 200, 700, 1200])
def test_a_damaged_last_slice_is_not_dropped(tmp_path, kept_bytes):
    last = write_series(SCAN, tmp_path)[-1]
    last = last.rename(last.with_suffix(".dcm"))
    last.write_bytes(last.read_bytes()[:kept_bytes])
    (case,) = read_cases(str(tmp_path))
    with pytest.raises(InputError, match=last.name):
        read_scan(case)


def write_study(folder, series):
    study = uid.generate_uid()
    for number, (image, attributes) in enumerate(series, 1):
        write_series(image, folder / str(number), StudyInstanceUID=study, SeriesNumber=number, **attributes)


OTHERS = [
    (SAGITTAL, {"SeriesDescription": "t2_tse_sag"}),
    (scan_and_mask(1)[0], {"SeriesDescription": "ep2d_diff_tra_ADC", "EchoTime": 80, "RepetitionTime": 4000}),
    (scan_and_mask(2)[0], {"SeriesDescription": "T1 ax"}),
    *(
        (SCAN.reordered(-SCAN.grid.axes), {"SeriesDescription": name})
        for name in ("T2 AX FatSat", "T2WFS", "t2_tirm_tra")
    ),
]


@pytest.mark.parametrize(
    "attributes",
    [
        {"SeriesDescription": "T2W_TSE_ax"},
        {"SeriesDescription": "AxT2 FRFSE"},
        {"SeriesDescription": "AX T2 non FS"},
        {"SeriesDescription": "t2_tse_tra_nofs"},
        {"SeriesDescription": "T2 ax w/o fat sat"},
        {"SeriesDescription": "", "EchoTime": 104, "RepetitionTime": 5660},
    ],
)
def test_the_one_axial_t2_is_taken(tmp_path, attributes):
    write_study(tmp_path, [*OTHERS, (SCAN, attributes)])
    assert_is_the_scan(read_scan(read_cases(str(tmp_path))[0]))


def test_of_two_axial_t2_the_user_chooses(tmp_path):
    write_study(tmp_path, [(scan_and_mask(1)[0], {}), (SCAN, {"SeriesDescription": "t2_tse_tra repeat"})])
    with pytest.raises(InputError, match=r"2 axial T2.*series 1 't2_tse_tra'.*series 2.*--series") as refusal:
        read_scan(read_cases(str(tmp_path))[0])
    assert not any(secret in str(refusal.value) for secret in dicom_files.PRIVATE.values())
    for pattern in ("REPEAT", "t2*rep", "2"):
        assert_is_the_scan(read_scan(read_cases(str(tmp_path), ReadOptions(series=pattern))[0]))


def test_a_lone_series_of_another_kind_is_not_taken_for_t2(tmp_path):
    write_study(tmp_path, OTHERS[1:2])
    with pytest.raises(InputError, match="no axial T2"):
        read_scan(case_of(tmp_path))


def test_studies_are_named_by_folder_and_grouped_by_patient(tmp_path):
    for seed, (folder, patient) in enumerate([("p1/2019", "X"), ("p1/2021", "X"), ("flat", "Y"), ("flat", "Z")]):
        write_series(scan_and_mask(seed)[0], tmp_path / folder, PatientID=patient, SeriesNumber=seed)
    cases = read_cases(str(tmp_path))
    assert [(case.name, case.subject) for case in cases[2:]] == [("p1_2019", "p1_2019"), ("p1_2021", "p1_2019")]
    assert all(re.fullmatch("flat-[0-9a-f]{8}", case.subject) for case in cases[:2])
    assert len({read_scan(case).digest() for case in cases}) == 4


def test_ultrasound_takes_its_pixel_size_from_the_tissue_region(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (3, 10, 12), dtype=np.uint8)
    spectrum = item(PhysicalUnitsXDirection=4, PhysicalUnitsYDirection=7, PhysicalDeltaX=0.01, PhysicalDeltaY=2.0)
    write_ultrasound(np.repeat(frames[..., None], 3, -1), tmp_path / "a.dcm", [spectrum, tissue_region(0.2, 0.3)])
    write_ultrasound(frames, tmp_path / "b.dcm", [tissue_region(0.2, 0.2), tissue_region(0.1, 0.1)])
    colour, split_screen = read_cases(str(tmp_path))
    scan = read_scan(colour)
    assert np.array_equal(scan.voxels, frames)
    assert np.allclose(scan.grid.spacing_mm[1:], [0.3, 0.2]) and scan.grid.voxel_ml is None
    assert read_scan(replace(colour, spacing_mm=(0.2, 0.3, 2))).grid.voxel_ml == pytest.approx(0.00012)
    with pytest.raises(InputError, match="--spacing-mm"):
        read_scan(split_screen)


def test_rtstruct_by_name_with_a_hole(tmp_path):
    hollow = MASK.voxels.copy()
    hollow[3, 10:12, 9:11] = False
    write_series(SCAN, tmp_path / "t2")
    structures = {"Body": Image(np.ones_like(hollow), MASK.grid), "PROSTATE": Image(hollow, MASK.grid)}
    write_structure_set(structures, tmp_path / "t2", tmp_path / "rs.dcm")
    (case,) = read_cases(str(tmp_path))
    assert np.array_equal(inspect_case(case, METHODS["mr"]).mask.voxels, hollow)
    assert read_mask(replace(case, structure="body"), SCAN.grid).voxels.all()
    assert read_mask(case, SAGITTAL.grid).digest() == structures["PROSTATE"].digest()
    with pytest.raises(InputError, match="no structures named 'CTV'; it has: 'Body', 'PROSTATE'"):
        read_mask(replace(case, structure="CTV"), SCAN.grid)
    shutil.copy(tmp_path / "rs.dcm", tmp_path / "second reader.dcm")
    assert "several label files" in inspect_case(read_cases(str(tmp_path))[0], METHODS["mr"]).facts.errors[0]


def test_rtstruct_of_another_scan_is_refused(tmp_path):
    for name in ("own", "other"):
        write_series(SCAN, tmp_path / name)
    path = write_structure_set({"Prostate": MASK}, tmp_path / "other", tmp_path / "rs.dcm")
    with pytest.raises(InputError, match="drawn on another scan"):
        read_mask(case_of(tmp_path / "own", path), SCAN.grid)
    with pytest.raises(InputError, match="lies on no slice"):
        read_mask(case_of(tmp_path / "other", path), replace(SCAN.grid, origin_mm=SCAN.grid.origin_mm + 1.6))


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_seg_by_name_with_empty_frames_left_out(tmp_path, kind):
    blanks = dict.fromkeys(["PatientBirthDate", "PatientSex", "StudyID", "StudyTime", "AccessionNumber"], "")
    sources = [pydicom.dcmread(path) for path in write_series(SCAN, tmp_path, **blanks)]
    zones = (MASK.voxels * (1 + (np.indices(MASK.grid.shape)[1] > 10))).astype(np.uint8)
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Organ, codes.SCT.Prostate, "MANUAL")
        for number, name in [(1, "TZ"), (2, "PZ")]
    ]
    identity = (uid.generate_uid(), 9, uid.generate_uid(), 1, "test", "test", "1", "1")
    highdicom.seg.Segmentation(sources, zones, kind, segments, *identity).save_as(tmp_path / "seg.dcm")
    (case,) = read_cases(str(tmp_path), ReadOptions(structure="PZ"))
    assert np.array_equal(read_mask(case, SCAN.grid).voxels, zones == 2)
    merged = read_mask(replace(case, structure="PZ,TZ"), SAGITTAL.grid)
    assert images.same_points(images.points_of(merged), images.points_of(MASK))


@pytest.mark.parametrize("name", ["0000.dcm", "XX_0001"])
@pytest.mark.parametrize("kind", ["raw data", "private", "screenshot", "plan"])
def test_objects_in_a_series_that_are_not_its_slices(tmp_path, name, kind):
    source = pydicom.dcmread(write_series(SCAN, tmp_path)[0])
    shared = dicom_files.header(StudyInstanceUID=source.StudyInstanceUID, SeriesInstanceUID=source.SeriesInstanceUID)
    picture = np.zeros((4, 4), np.uint8)
    stray = {
        "raw data": item(**shared | {"SOPClassUID": uid.RawDataStorage}),
        "private": item(SOPClassUID="1.3.46.670589.11.0.0.12.2"),
        "screenshot": dicom_files.with_pixels(shared | {"SOPClassUID": uid.SecondaryCaptureImageStorage}, picture),
        "plan": dicom_files.with_pixels(shared | {"ImageType": ["DERIVED", "SECONDARY", "LOCALIZER"]}, picture),
    }[kind]
    stray.SOPInstanceUID = uid.generate_uid()
    dicom_files.save(stray, tmp_path / name)
    assert_is_the_scan(read_scan(case_of(tmp_path)))
    assert_is_the_scan(read_scan(*read_cases(str(tmp_path), ReadOptions(series="4"))))


def test_a_zipped_study_with_its_labels_also_beside_its_unpacked_files(tmp_path):
    write_series(SCAN, tmp_path / "study/t2")
    write_structure_set({"Prostate": MASK}, tmp_path / "study/t2", tmp_path / "study/rs.dcm")
    archive = shutil.make_archive(tmp_path / "zipped/p1", "zip", tmp_path / "study")
    (case,) = read_cases(str(tmp_path / "zipped"))
    assert case.name == "p1" and np.array_equal(inspect_case(case, METHODS["mr"]).mask.voxels, MASK.voxels)
    assert_is_the_scan(read_scan(case_of(archive)))
    assert_is_the_scan(read_scan(case_of(tmp_path)))


def test_only_damage_is_called_so(tmp_path):
    paths = write_series(SCAN, tmp_path / "series")
    dataset = pydicom.dcmread(paths[0])
    del dataset.BitsStored
    dataset.save_as(paths[0])
    with pytest.raises(InputError, match="lacks the DICOM attribute BitsStored"):
        read_scan(case_of(tmp_path / "series"))
    dataset = pydicom.dcmread(paths[1])
    dataset.compress(uid.RLELossless)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    dataset.save_as(paths[1])
    with pytest.raises(InputError, match=r"compressed as .* which is not read"):
        read_scan(case_of(paths[1]))


@pytest.mark.filterwarnings("error")
def test_reading_warns_of_no_header_value_and_leaves_pydicom_as_it_was(tmp_path):
    before = pydicom.config.settings.reading_validation_mode
    for path in write_series(SCAN, tmp_path):
        edit(path, PatientID="x" * 80, SeriesDescription="t2 " + "y" * 80)
    assert_is_the_scan(read_scan(*read_cases(str(tmp_path))))
    assert pydicom.config.settings.reading_validation_mode == before == pydicom.config.WARN
