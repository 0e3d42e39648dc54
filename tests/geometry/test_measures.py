from dataclasses import astuple

import numpy as np
import pytest

from prostaray.data.formats.images.rasters import picture_grid
from prostaray.geometry.image import Image
from prostaray.geometry.measures import GlandSize, measure_gland
from tests.data.images import ORIENTATIONS, oblique_grid

BOX = np.zeros((8, 20, 24), bool)
BOX[1:6, 2:16, 3:23] = True


def test_a_box_measures_the_same_in_every_storage_order():
    for axes in ORIENTATIONS:
        assert astuple(measure_gland(Image(BOX, oblique_grid()).reordered(axes))) == pytest.approx((16.8, 30, 28, 20))


def test_no_volume_or_length_without_a_slice_step():
    assert measure_gland(Image(BOX, picture_grid(BOX.shape, (2, 1.5)))) == GlandSize(None, 30, 28, None)
