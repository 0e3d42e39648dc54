import numpy as np
import pytest
import trimesh

from prostaray.data.formats.images.rasters import picture_grid
from prostaray.data.formats.outlines import write_contours, write_mesh
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from tests.data.images import ORIENTATIONS, at, points_of, scan_and_mask

_, MASK = scan_and_mask(shape=(14, 30, 36))


def load_vtk(path):
    lines = path.read_text().splitlines()
    count = int(lines[4].split()[1])
    return trimesh.Trimesh(np.loadtxt(lines[5 : 5 + count]), np.loadtxt(lines[6 + count :], int)[:, 1:])


@pytest.mark.parametrize("kind", ["stl", "ply", "vtk"])
@pytest.mark.parametrize("orientation", [0, 1, 29])
def test_a_mesh_is_closed_faces_out_and_lies_on_the_mask(tmp_path, kind, orientation):
    path = tmp_path / f"gland.{kind}"
    write_mesh(MASK.reordered(ORIENTATIONS[orientation]), at(path))
    mesh = load_vtk(path) if kind == "vtk" else trimesh.load(path)
    assert mesh.is_watertight and b"SPACE=LPS" in path.read_bytes()[:200]
    assert mesh.volume / 1000 == pytest.approx(MASK.voxels.sum() * MASK.grid.voxel_ml, rel=0.03)
    assert np.allclose(mesh.center_mass, points_of(MASK).mean(axis=0), atol=0.2)


def test_no_mesh_without_a_slice_step(tmp_path):
    with pytest.raises(InputError, match="known step"):
        write_mesh(Image(MASK.voxels, picture_grid(MASK.grid.shape)), at(tmp_path / "gland.stl"))


def test_the_contour_of_one_pixel_runs_through_its_sides(tmp_path):
    voxels = np.zeros((1, 4, 4), bool)
    voxels[0, 1, 2] = True
    write_contours(Image(voxels, picture_grid(voxels.shape, (2, 1))), at(tmp_path / "a.csv"))
    header, *rows = (tmp_path / "a.csv").read_text().splitlines()
    assert header == "slice,contour,x_mm,y_mm,z_mm"
    assert set(rows) == {f"0,0,{x:.4f},{y:.4f}," for x, y in [(1.5, 2), (2.5, 2), (2, 1), (2, 3)]}
