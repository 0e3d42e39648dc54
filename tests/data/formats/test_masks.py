from dataclasses import replace

import numpy as np
import pytest
from PIL import Image as Pillow

from prostaray.data.formats.images.rasters import picture_grid
from prostaray.data.formats.images.writing import write_mask
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from tests.data import images
from tests.data.images import affine_of, at, case_of, save_with_nibabel, saved, scan_and_mask

SCAN, MASK = scan_and_mask()
ZONES = (MASK.voxels * (1 + (np.indices(MASK.grid.shape)[1] > 10))).astype(np.uint8)
SLICE = MASK.voxels[3]
PICTURE = picture_grid((1, *SLICE.shape), (0.3, 0.2))


def read(path, grid=MASK.grid, **fields):
    return read_mask(case_of(path, path, **fields), grid).voxels


@pytest.mark.parametrize("seed", range(48))
def test_any_orientation_of_scan_and_mask_keeps_the_gland_in_place(tmp_path, seed):
    scan, mask = scan_and_mask(seed)
    scan_axes, mask_axes = images.ORIENTATIONS[seed], images.ORIENTATIONS[(seed * 7 + 5) % 48]
    for name, image in {"scan.nii": scan.reordered(scan_axes), "mask.nii": mask.reordered(mask_axes)}.items():
        save_with_nibabel(image.voxels.astype(np.int16), affine_of(image.grid), tmp_path / name)
    case = case_of(tmp_path / "scan.nii", tmp_path / "mask.nii")
    loaded = read_scan(case)
    aligned = read_mask(case, loaded.grid)
    assert np.array_equal(aligned.voxels, loaded.voxels > images.GLAND_LEVEL)
    assert loaded.digest() == scan.digest()
    write_mask(aligned, at(tmp_path / "out.nii.gz"))
    assert images.same_points(images.points_by_nibabel(tmp_path / "out.nii.gz"), images.points_of(mask))


@pytest.mark.parametrize("value", [np.uint8(1), np.uint8(255), np.int16(7), np.float32(1), np.float64(0.99999)])
def test_any_single_value_is_the_gland(tmp_path, value):
    path = save_with_nibabel(MASK.voxels * value, affine_of(MASK.grid), tmp_path / "a.nii")
    assert np.array_equal(read(path), MASK.voxels)


def test_several_labels_are_a_question(tmp_path):
    saved(Image(ZONES, MASK.grid), tmp_path / "a.nii")
    with pytest.raises(InputError, match=r"several labels: 1, 2.*--labels"):
        read(tmp_path / "a.nii")
    assert np.array_equal(read(tmp_path / "a.nii", labels="all"), MASK.voxels)
    assert np.array_equal(read(tmp_path / "a.nii", labels=(2,)), ZONES == 2)


def test_a_probability_map_is_refused(tmp_path):
    saved(Image(ZONES * np.float32(0.4), MASK.grid), tmp_path / "a.nii")
    with pytest.raises(InputError, match="fractions"):
        read(tmp_path / "a.nii", labels="all")


def test_a_cropped_and_flipped_mask_is_put_back(tmp_path):
    grid = replace(MASK.grid, shape=(7, 16, 22), origin_mm=MASK.grid.to_patient(np.array([1, 3, 2])))
    saved(Image(MASK.voxels[1:, 3:19, 2:], grid).reordered(images.ORIENTATIONS[13]), tmp_path / "a.nrrd")
    assert np.array_equal(read(tmp_path / "a.nrrd"), MASK.voxels)


def test_a_rounded_header_is_accepted(tmp_path):
    grid = replace(MASK.grid, origin_mm=MASK.grid.origin_mm.round(1), axes=MASK.grid.axes.round(3))
    saved(Image(MASK.voxels, grid), tmp_path / "a.mha")
    assert np.array_equal(read(tmp_path / "a.mha"), MASK.voxels)


@pytest.mark.parametrize(
    "change",
    [
        {"origin_mm": MASK.grid.to_patient(np.array([0.5, 0, 0]))},
        {"origin_mm": MASK.grid.to_patient(np.array([1, 0, 0]))},
        {"origin_mm": MASK.grid.to_patient(np.array([6, 0, 0]))},
        {"spacing_mm": MASK.grid.spacing_mm * 1.05},
        {"axes": images.oblique_grid(1).axes},
    ],
)
def test_a_real_mismatch_shows_both_geometries(tmp_path, change):
    saved(Image(MASK.voxels, replace(MASK.grid, **change)), tmp_path / "a.nii")
    with pytest.raises(InputError, match=r"(?s)another grid.*mask: +24 x 20 x 8 .*origin.*image: 24 x 20 x 8 .*origin"):
        read(tmp_path / "a.nii")


def palette_picture(indices, colours):
    picture = Pillow.fromarray(indices.astype(np.uint8))
    picture.putpalette(colours)
    return picture


@pytest.mark.parametrize(
    "picture",
    [
        Pillow.fromarray(SLICE),
        Pillow.fromarray(SLICE.astype(np.uint8)),
        palette_picture(SLICE, [0, 0, 0, 128, 0, 0]),
        palette_picture(~SLICE, [255, 255, 255, 0, 0, 0]),
        Pillow.fromarray(SLICE[..., None] * np.uint8([0, 255, 0])),
        Pillow.fromarray(np.where(SLICE[..., None], np.uint8([255, 0, 0, 128]), np.uint8([255, 255, 255, 0]))),
    ],
)
def test_picture_masks(tmp_path, picture):
    picture.save(tmp_path / "a.png")
    assert np.array_equal(read(tmp_path / "a.png", PICTURE)[0], SLICE)


def test_a_picture_of_another_size_is_refused(tmp_path):
    Pillow.fromarray(SLICE[1:]).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="another grid"):
        read(tmp_path / "a.png", PICTURE)


def test_slicer_segments_are_chosen_by_name_across_layers(tmp_path):
    segments = [("PZ", 0, 1), ("TZ", 0, 2), ("Outside", 1, 1)]
    path = images.save_segments(segments, [ZONES, ~MASK.voxels], MASK.grid, tmp_path / "a.seg.nrrd")
    assert np.array_equal(read(path, labels=(2,)), ZONES == 2)
    with pytest.raises(InputError, match=r"2 structures with the label 1; it has: 'PZ', 'Outside'"):
        read(path, labels=(1,))
    with pytest.raises(InputError, match="no structures with the label 3"):
        read(path, labels=(3,))
    assert np.array_equal(read(path, structure="pz, TZ"), MASK.voxels)
    assert np.array_equal(read(path, structure="Outside"), ~MASK.voxels)
    with pytest.raises(InputError, match=r"'PZ', 'TZ', 'Outside'.*--structure"):
        read(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("slices", [1, 3])
def test_what_a_picture_leaves_unknown_stays_unknown(tmp_path, suffix, slices):
    mask = Image(MASK.voxels[3 : 3 + slices], picture_grid((slices, *SLICE.shape), (0.3, 0.2)))
    path = tmp_path / f"a{suffix}"
    write_mask(mask, at(path))
    grid = read_mask(case_of(path, path)).grid
    assert (grid.in_patient_frame, grid.slice_step_known, grid.stored_as_2d) == (False, False, slices == 1)
    assert np.allclose(affine_of(grid), affine_of(mask.grid))
    assert np.array_equal(read(path, mask.grid), mask.voxels)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".tif"])
def test_the_same_mask_gives_the_same_bytes(tmp_path, suffix):
    for name in "ab":
        write_mask(MASK, at(tmp_path / f"{name}{suffix}"))
    assert (tmp_path / f"a{suffix}").read_bytes() == (tmp_path / f"b{suffix}").read_bytes()
    assert len(list(tmp_path.iterdir())) == 2
