import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from prostaray.data.cohorts.datasets import find_cases
from prostaray.data.cohorts.splits import assign
from prostaray.data.formats.masks import open_reference
from prostaray.data.formats.scans import open_scan
from prostaray.data.options import ReadOptions
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.jobs.loaded_model import with_channels_of
from prostaray.models.specification import Specification
from tests.data import images
from tests.data.dicom_files import write_series
from tests.data.images import at, case_of, saved

SCAN, GLAND = images.scan_and_mask()
LABELS = GLAND.voxels * (1 + (np.indices(GLAND.grid.shape)[1] < 12)).astype(np.uint8)


def ramp(grid):
    """The same value at the same place in the patient, on any grid."""
    points = grid.to_patient(np.indices(grid.shape).reshape(3, -1).T)
    return Image((2000 + points @ [3, -2, 1]).reshape(grid.shape).astype(np.float32), grid)


def only_case(place, **reading):
    (case,), problems = find_cases(at(place), ReadOptions.of(**reading))
    assert not problems
    return case


@pytest.mark.parametrize("seed", range(0, 48, 5))
def test_a_channel_is_placed_by_its_geometry_and_unknown_outside_its_field(tmp_path, seed):
    grid = replace(images.oblique_grid(1, (7, 11, 9)), spacing_mm=np.array([3.0, 2.5, 2.5]))
    other = replace(grid, origin_mm=SCAN.grid.to_patient(np.array([1, 3, 4])))
    saved(SCAN, tmp_path / "t2.nii.gz"), saved(ramp(other).reordered(images.ORIENTATIONS[seed]), tmp_path / "adc.mha")
    (tmp_path / "cases.csv").write_text("Image;Image.ADC\nt2.nii.gz;adc.mha\n")
    values = open_scan(only_case(tmp_path / "cases.csv")).image.layers["adc"].ravel()
    index = other.to_index(SCAN.grid.to_patient(np.indices(SCAN.grid.shape).reshape(3, -1).T))
    inside, outside = ((index > 0) & (index < np.array(other.shape) - 1)).all(1), (index < -0.51).any(1)
    assert inside.any() and values[inside] == pytest.approx(ramp(SCAN.grid).voxels.ravel()[inside], abs=0.01)
    assert outside.any() and np.isnan(values[outside]).all()


@pytest.mark.parametrize("layout", ["nnunet", "decathlon"])
def test_a_described_data_set_names_its_channels_and_structures(tmp_path, layout):
    adc, names = ramp(SCAN.grid), {"0": "T2", "1": "ADC"}
    saved(Image(LABELS, SCAN.grid), tmp_path / "labelsTr/a.nii.gz")
    if layout == "nnunet":
        description = {"channel_names": names, "labels": {"background": 0, "PZ": 1, "TZ": 2}, "file_ending": ".nii.gz"}
        saved(SCAN, tmp_path / "imagesTr/a_0000.nii.gz"), saved(adc, tmp_path / "imagesTr/a_0001.nii.gz")
    else:
        description = {"modality": names, "labels": {"0": "background", "1": "PZ", "2": "TZ"}}
        both = np.stack([SCAN.voxels, adc.voxels])
        images.save_with_nibabel(both, images.affine_of(SCAN.grid), tmp_path / "imagesTr/a.nii.gz")
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    plain, full = only_case(tmp_path), only_case(tmp_path, learn="all", channel="all")
    assert (open_scan(plain).unused_channels, open_reference(plain).unused) == (("adc",), ("pz", "tz"))
    assert np.array_equal(open_scan(full).image.layers["adc"], adc.voxels)
    mask = open_reference(full).image
    assert np.array_equal(mask.voxels, GLAND.voxels)
    assert np.array_equal(mask.layers["pz"] + 2 * mask.layers["tz"], LABELS)


def test_an_empty_cell_is_not_labelled_and_an_empty_mask_is_absent(tmp_path):
    saved(SCAN, tmp_path / "t2.nii.gz"), saved(GLAND, tmp_path / "gland.nii.gz")
    saved(Image(LABELS * 0, SCAN.grid), tmp_path / "none.nii.gz")
    (tmp_path / "cases.csv").write_text("image,mask,mask.lesion,mask.pz\nt2.nii.gz,gland.nii.gz,none.nii.gz,\n")
    layers = open_reference(only_case(tmp_path / "cases.csv")).image.layers
    assert {name: voxels.any() for name, voxels in layers.items()} == {"lesion": False}


def test_the_series_of_a_study_are_its_channels(tmp_path):
    study = {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"}
    write_series(SCAN, tmp_path / "t2", **study)
    adc = Image(ramp(SCAN.grid).voxels.round(), SCAN.grid)
    write_series(adc, tmp_path / "adc", **study, SeriesDescription="ep2d_diff_tra_ADC", SeriesNumber=7)
    scan = open_scan(ReadOptions.of(channel="t2,adc").applied_to(case_of(tmp_path)))
    assert np.array_equal(scan.image.voxels, SCAN.voxels) and np.array_equal(scan.image.layers["adc"], adc.voxels)
    with pytest.raises(InputError, match="lacks the channel high_b; it has adc"):
        open_scan(ReadOptions.of(channel="t2,high_b").applied_to(case_of(tmp_path)))


def test_the_first_series_never_stands_in_for_another_channel(tmp_path):
    write_series(SCAN, tmp_path / "t2")
    (tmp_path / "cases.csv").write_text("image,image.adc\nt2,t2\n")
    with pytest.raises(InputError, match="no series for the channel adc"):
        open_scan(only_case(tmp_path / "cases.csv"))


def test_a_model_reads_the_volumes_that_it_was_trained_on(tmp_path):
    file = images.save_with_nibabel(
        np.stack([SCAN.voxels + n for n in range(3)]), images.affine_of(SCAN.grid), tmp_path / "a.nii"
    )
    model = SimpleNamespace(specification=Specification(channels=("T2", "adc"), channel_numbers=(2, 1)))
    image = open_scan(with_channels_of(model, case_of(file))).image
    assert np.array_equal(image.voxels, SCAN.voxels + 2) and np.array_equal(image.layers["adc"], SCAN.voxels + 1)


def test_the_real_adc_map_covers_the_middle_of_its_t2(real_data, tmp_path):
    for name in ("prostatex-dicom", "prostatex-other-series"):
        shutil.copytree(real_data / "formats" / name, tmp_path / name)
    image = open_scan(ReadOptions.of(channel="t2,adc").applied_to(case_of(tmp_path))).image
    middle = tuple(slice(size * 2 // 5, size * 3 // 5) for size in image.grid.shape)
    assert 900 < np.median(image.layers["adc"][middle]) < 1900  # of tissue, in 10⁻⁶ mm²/s


@pytest.mark.parametrize("seed", range(10))
def test_the_few_labelled_cases_are_spread_over_the_folds(seed):
    cases = [replace(case_of("a"), name=f"case{index}", subject=f"subject{index}") for index in range(30)]
    assigned = assign(cases, 5, seed, {}, [{"pz"} if index < 3 else set() for index in range(30)])
    assert len({case.fold for case in assigned[:3]}) == 3
    held_out = assign(cases, 5, seed, {"test": 0.3, "calibration": 0.2}, [{"urethra"}] * 2)
    assert [case.split for case in held_out[:2]] == ["train"] * 2
