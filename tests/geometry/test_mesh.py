import hashlib

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from prostaray.geometry.mesh import icosphere, voxelise


def test_the_sphere_is_closed_and_faces_outwards():
    sphere = icosphere()
    mesh = trimesh.Trimesh(sphere.directions, sphere.triangles, process=False)
    assert (len(sphere.directions), len(sphere.triangles)) == (642, 1280)
    assert mesh.is_watertight and mesh.is_winding_consistent
    assert sphere.volume(sphere.directions) == pytest.approx(mesh.volume)
    assert mesh.volume == pytest.approx(4 / 3 * np.pi, rel=0.01)
    assert (sphere.smooth_normals(sphere.directions) * mesh.face_normals).sum(1).min() > 0.999


def test_triangles_keep_the_numbers_that_stored_models_know_them_by():
    assert hashlib.sha256(icosphere().triangles.astype("<i8").tobytes()).hexdigest()[:16] == "7915e40b8122f94c"


def test_the_laplacian_sums_squared_differences_over_edges():
    sphere = icosphere(1)
    values = np.random.default_rng(0).normal(size=len(sphere.directions))
    assert values @ sphere.laplacian @ values == pytest.approx((np.diff(values[sphere.edges]) ** 2).sum())


@pytest.mark.parametrize("seed", range(8))
def test_voxelising_an_ellipsoid_gives_the_voxels_inside_it_even_beyond_the_grid(seed):
    rng, sphere, shape = np.random.default_rng(seed), icosphere(), (14, 30, 34)
    matrix, centre = Rotation.random(rng=rng).as_matrix() * rng.uniform(4, 15, 3), rng.uniform(0, shape)
    matrix *= np.sign(np.linalg.det(matrix))
    mask = voxelise(sphere.directions @ matrix.T + centre, sphere.triangles, shape)
    radius = np.linalg.norm((np.moveaxis(np.indices(shape), 0, -1) - centre) @ np.linalg.inv(matrix).T, axis=-1)
    assert mask[radius < 0.99].all()
    assert not mask[radius > 1].any()


def test_a_ray_through_a_vertex_is_counted_once():
    sphere = icosphere()
    mask = voxelise(sphere.directions * 5.5 + 8, sphere.triangles, (17, 17, 17))
    assert np.flatnonzero(mask[:, 8, 8]).tolist() == list(range(3, 14))


def test_a_mesh_outside_the_grid_gives_an_empty_mask():
    assert not voxelise(icosphere().directions - 9, icosphere().triangles, (4, 4, 4)).any()
