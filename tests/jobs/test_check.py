from dataclasses import replace

import numpy as np
import pytest
from PIL import Image as Pillow

from prostaray.cli.main import run
from prostaray.geometry.image import Image
from tests.data.dicom_files import PRIVATE, write_segmentation, write_series, write_structure_set
from tests.data.images import ORIENTATIONS, saved, scan_and_mask


def check(capsys, *arguments):
    return run(["check", *map(str, arguments)]), capsys.readouterr().out


def test_every_problem_is_listed_in_one_pass(tmp_path, capsys):
    for seed in range(6):
        scan, mask = scan_and_mask(seed)
        if seed == 4:
            mask.voxels[3] = False
        saved(scan, tmp_path / f"{seed}.nii")
        saved(Image(mask.voxels & (seed != 5), mask.grid), tmp_path / f"m{seed}.nii")
    saved(scan_and_mask(0)[0].reordered(ORIENTATIONS[9]), tmp_path / "copy.nrrd")
    rows = [
        "case,subject,image,mask,split,site",
        "first,A,0.nii,m0.nii,train,north",
        "twin,B,copy.nrrd,m0.nii,test,north",
        "before,C,1.nii,m1.nii,train,south",
        "after,C,2.nii,m2.nii,test,south",
        "swapped,D,3.nii,m2.nii,train,south",
        "gap,E,4.nii,m4.nii,train,south",
        "empty,F,5.nii,m5.nii,train,south",
        "gone,G,no.nii,neither.nii,train,south",
        "typo,H,0.nii,m0.nii,trian,south",
    ]
    (tmp_path / "cases.csv").write_text("\n".join(rows))
    status, text = check(capsys, tmp_path / "cases.csv", "--method", "mr")
    assert status == 1
    for expected in [
        "Error: Leakage: first (",
        "Error: Leakage: subject C is in more than one split: train (before) and test (after)",
        "Error: swapped: The mask",
        "Warning: gap: The mask",
        "unlabelled slices inside the gland: 3 ",
        "Error: empty: The mask",
        "no.nii does not exist",
        "neither.nii does not exist",
        "row 10 (typo)",
        "north (2), south (6)",
        "cannot be the main structure",
        "8 errors, 1 warning",
    ]:
        assert expected in text


def test_empty_slices_are_valid_for_ultrasound_and_a_gap_warns(tmp_path, capsys):
    scan, mask = scan_and_mask()
    mask.voxels[3] = False
    rows = ["subject,image,mask,position"]
    for index in range(8):
        Pillow.fromarray(scan.voxels[index].astype("uint16")).save(tmp_path / f"s{index}.png")
        Pillow.fromarray(mask.voxels[index]).save(tmp_path / f"m{index}.png")
        rows.append(f"A,s{index}.png,m{index}.png,{index * 5}")
    (tmp_path / "cases.csv").write_text("\n".join(rows))
    status, text = check(capsys, tmp_path, "--spacing-mm", "0.2", "--method", "trus")
    assert status == 0 and "Warning: s3:" in text and "0 errors, 1 warning" in text
    status, text = check(capsys, tmp_path, "--spacing-mm", "0.2", "--method", "mr")
    assert status == 1 and "single slice" in text


@pytest.mark.parametrize(("modality", "expected"), [("MR", "MR series 4 't2_tse_tra' (1)"), ("CT", "is CT, not MR")])
def test_a_dicom_export_is_summed_up_without_its_identifiers(tmp_path, capsys, modality, expected):
    scan, mask = scan_and_mask()
    write_series(scan, tmp_path / "one", Modality=modality)
    write_structure_set({"Prostate": mask}, tmp_path / "one", tmp_path / "one" / "rs.dcm")
    status, text = check(capsys, tmp_path)
    assert status == (modality != "MR") and expected in text
    assert f"Gland volume, ml  {mask.voxels.sum() * 0.012:.1f}" in text
    assert not any(secret in text for secret in PRIVATE.values())


def assert_says(outcome, status, text):
    assert outcome[0] == status and text in outcome[1], outcome


def paired(folder, count, change=lambda image: image):
    for seed in range(count):
        for image, ending in zip(scan_and_mask(seed), ("", "_gt"), strict=True):
            saved(change(image), folder / f"{seed}{ending}.nii")
    return folder


def test_too_few_subjects_for_the_folds(tmp_path, capsys):
    for options, status in [([], 0), (["--method", "mr"], 1), (["--method", "trus"], 1)]:
        assert_says(check(capsys, paired(tmp_path, 4), *options), status, "Too few subjects: 4")
    assert_says(check(capsys, tmp_path, "--method", "mr", "--folds", 4), 0, "0 errors, 0 warnings")


def test_two_slices_are_too_few_for_mr(tmp_path, capsys):
    paired(tmp_path, 5, lambda image: Image(image.voxels[3:5], replace(image.grid, shape=(2, 20, 24))))
    assert_says(check(capsys, tmp_path), 0, "has only two slices")
    assert_says(check(capsys, tmp_path, "--method", "mr"), 1, "at least 3 slices")


def test_a_crescent_cannot_be_the_main_structure_and_the_structure_taken_is_shown(tmp_path, capsys):
    scan, mask = scan_and_mask()
    write_series(scan, tmp_path / "one")
    crescent = Image(mask.voxels & ~np.roll(mask.voxels, -3, 1), mask.grid)
    write_structure_set({"Prostate_MR": mask, "PZ": crescent}, tmp_path / "one", tmp_path / "rs.dcm")
    assert_says(check(capsys, tmp_path, "--method", "mr"), 0, "one: the mask is rs.dcm, 'Prostate_MR'")
    assert_says(check(capsys, tmp_path, "--method", "mr", "--structure", "PZ"), 1, "A crescent")


def test_labels_of_another_series_do_not_pass_unremarked(tmp_path, capsys):
    scan, mask = scan_and_mask(0)
    for number in (4, 9):
        write_series(scan, tmp_path / f"{number}", SeriesNumber=number, StudyInstanceUID="1.2.3")
    write_segmentation(mask.voxels, tmp_path / "4", tmp_path / "seg.dcm")
    assert "seg.dcm was not drawn on the series" in check(capsys, tmp_path, "--series=9")[1]
    assert "0 errors, 0 warnings" in check(capsys, tmp_path, "--series=4")[1]
