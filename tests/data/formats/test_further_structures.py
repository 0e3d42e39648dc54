import json

import numpy as np
import pytest

import prostaray
from prostaray.data.cohorts.datasets import read_cases
from prostaray.data.formats.images.writing import write_mask
from prostaray.data.formats.masks import read_mask
from prostaray.data.options import ReadOptions
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from tests.data.images import at, case_of, save_segments, saved, scan_and_mask

SCAN, GLAND = scan_and_mask(shape=(8, 40, 48))
LESION, SV = np.zeros((2, *GLAND.grid.shape), bool)
LESION[3, 20:24, 17:21] = SV[6:, 30:36, 10:30] = True
BEHIND = np.indices(GLAND.grid.shape)[1] > 22
PLAIN = np.select([LESION, SV, GLAND.voxels], [2, 3, 1]).astype(np.uint8)
ZONED = np.where((PLAIN == 1) & BEHIND, 4, PLAIN).astype(np.uint8)


def read(file, **reading):
    return read_mask(ReadOptions.of(**reading).applied_to(case_of(file, file)))


def described(folder, voxels, labels):
    saved(SCAN, folder / "imagesTr/a_0000.nii.gz"), saved(Image(voxels, SCAN.grid), folder / "labelsTr/a.nii.gz")
    description = {"channel_names": {"0": "T2"}, "labels": {"background": 0} | labels, "file_ending": ".nii.gz"}
    (folder / "dataset.json").write_text(json.dumps(description))
    return read_mask(*read_cases(str(folder), ReadOptions.of(learn="all")))


@pytest.mark.parametrize("source", ["values", "zone values", "slicer", "dataset", "dataset of zones"])
def test_a_lesion_that_was_cut_out_is_gland_and_the_vesicles_are_not(tmp_path, source):
    if source == "values":
        mask = read(saved(Image(PLAIN, SCAN.grid), tmp_path / "a.mha").path, learn="lesion=2,sv=3")
    elif source == "zone values":
        mask = read(saved(Image(ZONED, SCAN.grid), tmp_path / "a.mha").path, learn="tz=1,pz=4,lesion=2,sv=3")
    elif source == "slicer":
        layer = np.where(LESION & BEHIND, 5, PLAIN)
        segments = [("Prostate", 0, 1), ("Lesion 1", 0, 2), ("SV", 0, 3), ("Lesion 2", 0, 5)]
        mask = read(save_segments(segments, [layer], SCAN.grid, tmp_path / "a.seg.nrrd"), learn="all")
    elif source == "dataset":
        mask = described(tmp_path, PLAIN, {"prostate": 1, "lesion": 2, "SV": 3, "ignore": 4})
    else:
        mask = described(tmp_path, ZONED, {"TZ": 1, "lesion": 2, "SV": 3, "PZ": 4})
    assert np.array_equal(mask.voxels, GLAND.voxels) and {*mask.layers} - {"pz", "tz"} == {"lesion", "sv"}
    assert np.array_equal(mask.layers["lesion"], LESION) and np.array_equal(mask.layers["sv"], SV)


def test_ignored_voxels_are_not_taken_for_background(tmp_path):
    with pytest.raises(InputError, match="labelled `ignore`"):
        described(tmp_path, PLAIN, {"prostate": 1, "lesion": 2, "ignore": 3})


def test_given_values_go_before_a_note_in_the_header(tmp_path):
    write_mask(Image(np.minimum(PLAIN, 2), SCAN.grid), at(tmp_path / "a.nii.gz"), names=["pz", "tz"])
    assert np.array_equal(read(tmp_path / "a.nii.gz", learn="all").layers["pz"], PLAIN == 1)
    assert np.array_equal(read(tmp_path / "a.nii.gz", learn="tz=1,pz=2").layers["tz"], PLAIN == 1)


@pytest.mark.parametrize(
    ("file", "learn", "error"),
    [
        ("gland.mha", "lesion=2", "No case has any voxel of lesion"),
        ("plain.mha", None, "holds several labels"),
        ("a.seg.nrrd", None, "holds 'Prostate'"),
    ],
)
def test_a_column_never_takes_another_structure_for_its_own(tmp_path, file, learn, error):
    for name, image in {"t2": SCAN, "whole": GLAND, "gland": GLAND, "plain": Image(PLAIN, SCAN.grid)}.items():
        saved(image, tmp_path / f"{name}.mha")
    save_segments([("Prostate", 0, 1)], [GLAND.voxels], SCAN.grid, tmp_path / "a.seg.nrrd")
    (tmp_path / "cases.csv").write_text(f"image,mask,mask.lesion\nt2.mha,whole.mha,{file}\n")
    assert error in prostaray.check(tmp_path / "cases.csv", learn=learn).errors[0]
