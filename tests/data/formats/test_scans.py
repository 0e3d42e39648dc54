import gzip
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image as Pillow

from prostaray.data.formats.images.itk import from_itk, to_itk
from prostaray.data.formats.scans import open_scan, read_scan
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from tests.data.images import affine_of, case_of, save_with_nibabel, saved, scan_and_mask

SCAN, _ = scan_and_mask()
FRAME = np.random.default_rng(0).integers(0, 255, (12, 16), dtype=np.uint8)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".NII.GZ", ".mha", ".mhd", ".nrrd", ".nhdr"])
def test_every_medical_format_gives_the_same_scan(tmp_path, suffix):
    path = tmp_path / "prostáta 1" / f"scan{suffix}"
    saved(SCAN, path)
    scan = read_scan(case_of(path))
    assert np.array_equal(scan.voxels, SCAN.voxels)
    assert np.allclose(affine_of(scan.grid), affine_of(SCAN.grid), atol=1e-4)
    assert scan.grid.in_patient_frame and scan.grid.slice_step_known and not scan.grid.stored_as_2d


def test_simpleitk_places_voxels_where_we_do():
    converted = to_itk(SCAN)
    assert np.allclose(converted.TransformIndexToPhysicalPoint((5, 3, 2)), SCAN.grid.to_patient(np.array([2, 3, 5])))
    assert np.allclose(affine_of(from_itk(converted).grid), affine_of(SCAN.grid))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_nan_and_infinity_become_zero(tmp_path, suffix):
    voxels = SCAN.voxels.copy()
    voxels[0, 0, :2] = np.nan, np.inf
    sitk.WriteImage(to_itk(Image(voxels, SCAN.grid)), tmp_path / f"scan{suffix}")
    assert np.array_equal(read_scan(case_of(tmp_path / f"scan{suffix}")).voxels, np.nan_to_num(voxels, posinf=0))


def test_rounded_directions_are_accepted_and_shear_is_not(tmp_path):
    affine = affine_of(SCAN.grid)
    grid = read_scan(case_of(save_with_nibabel(SCAN.voxels, affine.round(2), tmp_path / "rounded.nii"))).grid
    assert np.allclose(affine_of(grid), affine, atol=0.02)
    affine[:3, 2] += 0.5 * affine[:3, 1]
    with pytest.raises(InputError, match="not perpendicular"):
        read_scan(case_of(save_with_nibabel(SCAN.voxels, affine, tmp_path / "sheared.nii")))


def test_a_nifti_that_states_two_spacings_is_refused(tmp_path):
    image = nibabel.Nifti1Image(SCAN.voxels.T, None)
    image.header.set_sform(np.diag([0.5, 0.5, 3, 1]))
    nibabel.save(image, tmp_path / "a.nii")
    with pytest.raises(InputError, match="two spacings: 1 x 1 x 1 mm"):
        read_scan(case_of(tmp_path / "a.nii"))


def test_a_nifti_without_orientation_has_no_patient_frame(tmp_path):
    assert not read_scan(case_of(save_with_nibabel(SCAN.voxels, None, tmp_path / "a.nii"))).grid.in_patient_frame


def test_a_4d_image_needs_its_channel(tmp_path):
    path = save_with_nibabel(np.stack([SCAN.voxels, -SCAN.voxels]), affine_of(SCAN.grid), tmp_path / "a.nii.gz")
    assert np.array_equal(read_scan(case_of(path, channel=1)).voxels, -SCAN.voxels)
    with pytest.raises(InputError, match=r"holds 2 volumes.*--channel"):
        read_scan(case_of(path))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mha", "a.nrrd", "a.mhd"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_cut_off_file_is_refused(tmp_path, name, kept):
    saved(SCAN, tmp_path / name)
    data = tmp_path / name.replace(".mhd", ".raw")
    data.write_bytes(data.read_bytes()[: int(data.stat().st_size * kept)])
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read_scan(case_of(tmp_path / name))


def test_a_flipped_bit_in_a_compressed_file_is_refused(tmp_path):
    content = bytearray(gzip.compress(saved(SCAN, tmp_path / "a.nii").read_bytes(), compresslevel=0))
    content[2000] ^= 1
    (tmp_path / "b.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_scan(case_of(tmp_path / "b.nii.gz"))


def test_a_missing_data_file_is_named(tmp_path):
    saved(SCAN, tmp_path / "a.mhd")
    (tmp_path / "a.raw").unlink()
    with pytest.raises(InputError, match=r"a.raw, which is missing"):
        read_scan(case_of(tmp_path / "a.mhd"))


@pytest.mark.parametrize(
    ("size", "spacing", "message"),
    [
        ("30000 30000 3000", "0.05 0.05 0.05", "the limit is 536,870,912"),
        ("256 256 20", "0.0005 0.0005 0.003", "in metres"),
        ("256 256 20", "500 500 3000", "the limits are 2500 mm"),
    ],
)
def test_limits_apply_to_the_header_alone(tmp_path, size, spacing, message):
    lines = ["NDims = 3", f"DimSize = {size}", f"ElementSpacing = {spacing}", "ElementType = MET_SHORT"]
    (tmp_path / "a.mha").write_text("\n".join([*lines, "ElementDataFile = LOCAL\n"]))
    with pytest.raises(InputError, match=message):
        read_scan(case_of(tmp_path / "a.mha"))


def test_a_nifti_in_metres_is_refused(tmp_path):
    image = nibabel.Nifti1Image(SCAN.voxels, np.diag([0.0005, 0.0005, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "a.nii")
    with pytest.raises(InputError, match="metres"):
        read_scan(case_of(tmp_path / "a.nii"))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P", "I;16"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_pictures_are_read_grey(tmp_path, mode, suffix):
    Pillow.fromarray(FRAME).convert(mode).save(tmp_path / f"a{suffix}")
    scan = read_scan(case_of(tmp_path / f"a{suffix}", spacing_mm=(0.2, 0.3)))
    assert np.array_equal(scan.voxels[0], FRAME)
    assert scan.grid.spacing_mm[1:].tolist() == [0.3, 0.2]
    assert scan.grid.stored_as_2d and not scan.grid.in_patient_frame and scan.grid.voxel_ml is None


def test_colour_becomes_luma_and_dots_per_inch_are_no_pixel_size(tmp_path):
    Pillow.new("RGB", (16, 16), (200, 100, 0)).save(tmp_path / "a.jpg", dpi=(300, 300))
    assert np.allclose(read_scan(case_of(tmp_path / "a.jpg", spacing_mm=(1,))).voxels, 118.5, atol=1)
    with pytest.raises(InputError, match=r"does not state its pixel size.*--spacing-mm"):
        read_scan(case_of(tmp_path / "a.jpg"))


def test_a_stack_has_a_volume_only_with_its_step(tmp_path):
    page = Pillow.fromarray(FRAME)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[Pillow.fromarray(255 - FRAME)])
    stack = read_scan(case_of(tmp_path / "a.tif", spacing_mm=(0.5,)))
    assert np.array_equal(stack.voxels, [FRAME, 255 - FRAME]) and stack.grid.voxel_ml is None
    assert read_scan(case_of(tmp_path / "a.tif", spacing_mm=(0.5, 0.5, 4))).grid.voxel_ml == 0.001


def test_a_given_spacing_replaces_only_a_placeholder(tmp_path):
    saved(SCAN, tmp_path / "real.nii")
    saved(Image(SCAN.voxels, replace(SCAN.grid, spacing_mm=np.ones(3))), tmp_path / "ones.nii")
    with pytest.raises(InputError, match=r"states a spacing of 1.5 x 2 x 4 mm, but 0.2 mm was given"):
        read_scan(case_of(tmp_path / "real.nii", spacing_mm=(0.2,)))
    scan = open_scan(case_of(tmp_path / "ones.nii", spacing_mm=(0.2,)))
    assert np.allclose(scan.image.grid.spacing_mm[1:], 0.2) and scan.image.grid.voxel_ml is None
    assert np.allclose(scan.stored_grid.spacing_mm, 1)
