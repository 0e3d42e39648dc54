"""Single images with positions become one volume."""

import numpy as np
import pytest
import SimpleITK as sitk
import trimesh
from PIL import Image as Pillow

import prostaray
from prostaray.jobs.reviewed import reopened_scan
from prostaray.models.methods import METHODS
from prostaray.runs.results.lookup import all_records
from prostaray.storage.location import Location
from tests.data import images

PIXEL_MM, RADIUS_MM = 0.5, 10
BALL_ML = 4 / 3 * np.pi * RADIUS_MM**3 / 1000


@pytest.fixture
def table_of(tmp_path, model):
    model.method = METHODS["trus"]

    def write(positions_mm, shape=(60, 70)):
        rows = []
        for index, position_mm in enumerate(positions_mm):
            across_mm = np.hypot(*(np.indices(shape) - 29.5)) * PIXEL_MM
            inside = np.hypot(across_mm, position_mm - 11.5) < RADIUS_MM
            Pillow.fromarray((inside * 2 * images.GLAND_LEVEL + index).astype(np.uint16)).save(f"f{index}.png")
            Pillow.fromarray(inside).save(f"m{index}.png")
            rows.append(f"P7,f{index}.png,m{index}.png,{position_mm},{PIXEL_MM},north")
        (tmp_path / "t.csv").write_text("\n".join(["subject,image,mask,position,spacing_mm,site", *rows[::-1]]))

    return write


@pytest.mark.parametrize(
    ("positions_mm", "step_mm"),
    [(range(24), 1), ([0, 1, 2, 3, 5, 7, 8, 11, 14, 15, 17, 19, 20, 21, 23], 1), ([0, 4.1, 7.9, 12, 16, 20, 24], 4)],
)
def test_frames_give_one_row_a_volume_and_a_mesh(table_of, segment, positions_mm, step_mm):
    table_of(positions_mm)
    status, (result,), _ = segment("t.csv --out out --format nifti,stl")
    assert status == 0 and result["case"] == "f0_sweep"
    assert result["volume_ml"] == pytest.approx(BALL_ML, rel=0.04)
    assert trimesh.load("out/f0_sweep.stl").volume / 1000 == pytest.approx(BALL_ML, rel=0.1)
    assert sitk.ReadImage("out/f0_sweep.nii.gz").GetSpacing() == pytest.approx((PIXEL_MM, PIXEL_MM, step_mm))
    assert segment("t.csv --out out --format nifti,stl")[1][0]["status"] == "skipped"


def test_a_sweep_is_scored_as_a_volume_and_can_be_opened_again(table_of, segment, tmp_path):
    table_of(range(0, 24, 2))
    segment("t.csv --out out")
    summary = prostaray.evaluate("out", "t.csv", "scores")
    assert summary.headline["dsc"] == 1 and summary.groups["all"].cases == 1
    ((slot, record),) = all_records(Location.parse("out"))
    assert reopened_scan(record, slot.folder).image.voxels[:, 0, 0].tolist() == list(range(12))
    assert record.cells["subject"] == "P7" and "position" not in record.cells


@pytest.mark.parametrize(
    ("fault", "message"), [("lost", "f2.png does not exist"), ("size", "differ in size"), ("twice", "same position")]
)
def test_a_faulty_sweep_gets_no_volume(table_of, segment, tmp_path, fault, message):
    table_of([0, 5, 5 if fault == "twice" else 10, 15])
    if fault == "lost":
        (tmp_path / "f2.png").unlink()
    if fault == "size":
        Pillow.new("L", (50, 50)).save("f2.png")
    status, (result,), _ = segment("t.csv --out out")
    assert status == 1 and message in result["error"] and result["volume_ml"] is None
