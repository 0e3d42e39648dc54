from dataclasses import astuple

import numpy as np
import pytest

from prostaray.data.formats.images.rasters import picture_grid
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.measures import GlandSize, measure_gland
from tests.data.images import ORIENTATIONS, oblique_grid

BOX = np.zeros((8, 20, 24), bool)
BOX[1:6, 2:16, 3:23] = True


def test_a_box_measures_the_same_in_every_storage_order():
    for axes in ORIENTATIONS:
        assert astuple(measure_gland(Image(BOX, oblique_grid()).reordered(axes))) == pytest.approx(
            (16.8, 0.52 * 16.8, 30, 28, 20)
        )


def test_no_volume_or_length_without_a_slice_step():
    assert measure_gland(Image(BOX, picture_grid(BOX.shape, (2, 1.5)))) == GlandSize(None, None, 30, 28, None)


def test_the_ellipsoid_volume_takes_its_height_and_length_in_the_midsagittal_plane():
    grid = Grid((30, 80, 90), np.array([2.0, 0.8, 0.8]))
    z, y, x = np.moveaxis((np.moveaxis(np.indices(grid.shape), 0, -1) - [14.5, 39.5, 44.5]) * grid.spacing_mm, -1, 0)
    gland = (z / 22) ** 2 + (y / 16) ** 2 + (x / 28) ** 2 < 1
    horns = (np.abs(np.abs(x) - 15) < 3) & (np.abs(z) < 5) & (y > 0) & (y < 25)
    for voxels in (gland, gland | horns):
        size = measure_gland(Image(voxels, grid).reordered(np.eye(3)))
        assert size.ellipsoid_volume_ml == pytest.approx(0.52 * 4.4 * 3.2 * 5.6)
    assert size.height_mm > 40
