"""The voxels and millimetres that are read are those of the file named."""

import gzip
import os
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image as Pillow

from prostaray.data.formats.images.itk import to_itk
from prostaray.data.formats.images.writing import write_mask
from prostaray.data.formats.scans import read_scan
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from tests.data.images import affine_of, at, case_of, save_with_nibabel, saved, scan_and_mask

SCAN, MASK = scan_and_mask()
OTHER = scan_and_mask(1)[0]


def assert_is_the_scan(path, **fields):
    scan = read_scan(case_of(path, **fields))
    assert np.array_equal(scan.voxels, SCAN.voxels)
    assert np.allclose(affine_of(scan.grid), affine_of(SCAN.grid), atol=1e-4)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.hdr", "a.img"])
def test_a_file_of_the_same_stem_is_not_read_instead(tmp_path, name):
    for each in ("a.nii", "a.nii.gz", "a.img"):
        image = SCAN if each == name.replace(".hdr", ".img") else OTHER
        save_with_nibabel(image.voxels, affine_of(image.grid), tmp_path / each)
    assert_is_the_scan(tmp_path / name)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("kind", "name"),
    [("Nifti2Image", "a.nii.gz"), ("Nifti2Pair", "a.hdr"), ("Nifti1Pair", "a.hdr.gz"), ("Nifti1Image", "a.nii")],
)
def test_nifti_2_and_pairs_in_either_byte_order(tmp_path, kind, name, order):
    kind = getattr(nibabel, kind)
    image = kind(SCAN.voxels.T, affine_of(SCAN.grid), kind.header_class(endianness=order))
    nibabel.save(image, tmp_path / name)
    assert_is_the_scan(tmp_path / name)


def test_analyze_has_no_patient_frame_and_half_a_pair_is_named(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(SCAN.voxels.T, affine_of(SCAN.grid)), tmp_path / "a.hdr")
    scan = read_scan(case_of(tmp_path / "a.hdr"))
    assert np.array_equal(scan.voxels, SCAN.voxels) and not scan.grid.in_patient_frame
    (tmp_path / "a.img").rename(tmp_path / "b.img")
    for name in ("a.hdr", "b.img"):
        with pytest.raises(InputError, match=r"half of a \.hdr/\.img pair"):
            read_scan(case_of(tmp_path / name))


def test_compression_is_known_by_the_content(tmp_path):
    plain = saved(SCAN, tmp_path / "a.nii").read_bytes()
    for name, content in {"b.nii.gz": plain, "c.nii": gzip.compress(plain)}.items():
        (tmp_path / name).write_bytes(content)
        assert_is_the_scan(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha", "a.nrrd", "a.mhd", "a.nhdr", "a.png"])
def test_no_flipped_bit_in_compressed_voxels_goes_unnoticed(tmp_path, name):
    voxels = MASK.voxels[3:4] if name == "a.png" else MASK.voxels
    if name == "a.png":
        Pillow.fromarray(voxels[0].astype(np.uint8)).save(tmp_path / name)
    else:
        sitk.WriteImage(to_itk(MASK), tmp_path / name, useCompression=True)
    data = next((file for file in tmp_path.iterdir() if "raw" in file.name), tmp_path / name)
    whole = data.read_bytes()
    first = max(whole.find(start) + len(start) for start in (b"LOCAL\n", b"\n\n", b"IDAT"))
    refused = 0
    for bit in np.random.default_rng(0).integers(8 * max(first, 10), 8 * len(whole), 40):
        data.write_bytes(whole[: bit // 8] + bytes([whole[bit // 8] ^ 1 << bit % 8]) + whole[bit // 8 + 1 :])
        try:
            read = read_scan(case_of(tmp_path / name, spacing_mm=(1,) if name == "a.png" else None))
        except InputError as error:
            refused += "damaged" in str(error)
        else:
            assert np.array_equal(read.voxels, voxels)  # a bit of padding
    assert refused > 25


def text_image(path, *lines):
    start = {
        ".nrrd": ["NRRD0004", "type: uchar", "dimension: 3", "sizes: 4 5 6", "encoding: raw"],
        ".mha": ["NDims = 3", "DimSize = 4 5 6", "ElementType = MET_UCHAR"],
    }[path.suffix]
    end = "\n" if path.suffix == ".nrrd" else "ElementDataFile = LOCAL\n"
    path.write_bytes("\n".join([*start, *lines, end]).encode() + bytes(range(120)))
    return path


@pytest.mark.parametrize(
    "lines",
    [
        ["a.nrrd", "spacings: 0.5 0.5 nan"],
        ["a.nrrd", "space: LPS", "space directions: (0.5,0,0) (0,0.5,0) none"],
        ["a.mha", "ElementSpacing = 0.5 0.5 0"],
        ["a.mha", "ElementSpacing = 0.5 0.5"],
    ],
)
def test_a_missing_slice_step_is_not_one_millimetre(tmp_path, lines):
    path = text_image(tmp_path / lines[0], *lines[1:])
    assert read_scan(case_of(path)).grid.voxel_ml is None
    assert read_scan(case_of(path, spacing_mm=(0.5, 0.5, 4))).grid.voxel_ml == 0.001


def test_nor_is_it_in_a_nifti(tmp_path):
    content = bytearray(save_with_nibabel(SCAN.voxels, None, tmp_path / "a.nii").read_bytes())
    content[88:92] = bytes(4)
    (tmp_path / "a.nii").write_bytes(content)
    assert read_scan(case_of(tmp_path / "a.nii")).grid.voxel_ml is None


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_a_header_without_any_spacing_asks_for_it(tmp_path, name):
    with pytest.raises(InputError, match="does not state its pixel size"):
        read_scan(case_of(text_image(tmp_path / name)))
    assert read_scan(case_of(tmp_path / name, spacing_mm=(0.5, 0.5, 4))).grid.voxel_ml == 0.001


@pytest.mark.parametrize(
    "lines",
    [
        ["a.nrrd", "space: LPS", "space directions: (.05,0,0) (0,.05,0) (0,0,.3)", 'space units: "cm" "cm" "cm"'],
        ["a.nrrd", "space: LPS", "space directions: (5e-4,0,0) (0,5e-4,0) (0,0,3e-3)", 'space units: "m" "m" "m"'],
        ["a.nrrd", "spacings: 500 500 3000", 'units: "um" "um" "um"'],
        ["a.mha", "ElementSpacing = 0.05 0.05 0.3", "DistanceUnits = cm"],
        ["a.mha", "ElementSize = 0.5 0.5 3"],
    ],
)
def test_units_become_millimetres(tmp_path, lines):
    assert np.allclose(read_scan(case_of(text_image(tmp_path / lines[0], *lines[1:]))).grid.spacing_mm, [3, 0.5, 0.5])


def test_an_unknown_unit_is_refused(tmp_path):
    path = text_image(tmp_path / "a.nrrd", "spacings: 1 1 3", 'units: "in" "in" "in"')
    with pytest.raises(InputError, match="geometry in in, in, in"):
        read_scan(case_of(path))


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha", "a.nrrd"])
def test_three_bytes_a_voxel_are_channels_where_one_is_asked_for(tmp_path, name):
    values = np.random.default_rng(0).integers(0, 255, (4, 5, 6, 3), dtype=np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(values, isVector=True), tmp_path / name)
    assert np.array_equal(read_scan(case_of(tmp_path / name, channel=1)).voxels, values[..., 1])
    with pytest.raises(InputError, match="holds 3 volumes"):
        read_scan(case_of(tmp_path / name))


def test_a_channel_that_is_not_there_is_refused(tmp_path):
    saved(SCAN, tmp_path / "a.nii")
    assert_is_the_scan(tmp_path / "a.nii", channel=0)
    with pytest.raises(InputError, match="no channel 1"):
        read_scan(case_of(tmp_path / "a.nii", channel=1))


@pytest.mark.parametrize("codes", [(1, 2), (1, 1), (0, 2), (1, 0), (0, 0)])
def test_a_mask_lies_on_its_scan_for_nibabel_and_for_itk(tmp_path, codes):
    image, moved = nibabel.Nifti1Image(SCAN.voxels.T, affine_of(SCAN.grid)), affine_of(SCAN.grid)
    moved[:3, 3] += [10, -5, 3]
    image.set_qform(affine_of(SCAN.grid), codes[0])
    image.set_sform(moved, codes[1])
    nibabel.save(image, tmp_path / "scan.nii")
    write_mask(Image(MASK.voxels, read_scan(case_of(tmp_path / "scan.nii")).grid), at(tmp_path / "mask.nii.gz"))
    files = [tmp_path / "scan.nii", tmp_path / "mask.nii.gz"]
    assert np.array_equal(*(nibabel.load(file).affine for file in files))
    assert sitk.ReadImage(files[0]).IsSameImageGeometryAs(sitk.ReadImage(files[1]))


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mhd", "a.nrrd"])
def test_a_path_that_is_not_utf_8(tmp_path, name):
    saved(SCAN, tmp_path / "plain" / name)
    folder = shutil.move(tmp_path / "plain", tmp_path / ("Müller" if os.name == "nt" else os.fsdecode(b"M\xfcller")))
    assert_is_the_scan(folder / name)
    assert ("Müller" if os.name == "nt" else "M%FCller") in str(at(folder / name))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.nii", "as NIfTI does"), ("a.nrrd", "as NRRD does"), ("a.mha", "MetaImage header"), ("a.mgz", "not read")],
)
def test_another_format_is_not_called_damaged(tmp_path, name, cause):
    Pillow.new("L", (8, 8)).save(tmp_path / name, "PNG")
    with pytest.raises(InputError, match=cause) as refusal:
        read_scan(case_of(tmp_path / name))
    assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")
