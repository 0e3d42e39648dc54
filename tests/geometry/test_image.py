from itertools import permutations, product

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from prostaray.geometry.image import AXIAL_AXES, Grid, Image


@pytest.mark.parametrize(("order", "signs"), [*product(permutations(range(3)), product((1, -1), repeat=3))])
def test_reordering_keeps_every_voxel_at_its_point_and_can_be_undone(order, signs):
    rng = np.random.default_rng(0)
    axes = Rotation.from_rotvec([0.3, -0.2, 0.1]).as_matrix() @ AXIAL_AXES[:, order] * signs
    image = Image(rng.random((3, 4, 5)), Grid((3, 4, 5), np.array([3, 0.5, 0.7]), rng.normal(size=3), axes))
    upright = image.reordered()
    assert (np.diag(AXIAL_AXES.T @ upright.grid.axes) > 0.9).all()
    indices = np.argwhere(np.ones((3, 4, 5)))
    moved = upright.grid.to_index(image.grid.to_patient(indices))
    np.testing.assert_allclose(moved, np.rint(moved), atol=1e-9)
    np.testing.assert_array_equal(upright.voxels[tuple(np.rint(moved).astype(int).T)], image.voxels.ravel())
    np.testing.assert_array_equal(upright.reordered(axes).voxels, image.voxels)
    assert upright.digest() == image.digest()
