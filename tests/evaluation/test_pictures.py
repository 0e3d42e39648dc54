import io
import re

import numpy as np
import pytest
from PIL import Image as Pillow

from prostaray.evaluation.pictures import SIDE, draw, draw_planes
from prostaray.geometry.image import Image
from tests.evaluation.scored import GRID, box


def grey(picture):
    return np.asarray(Pillow.open(io.BytesIO(picture.jpeg)))


def corners(path):
    return np.array(re.findall(r"-?\d+", path), dtype=float).reshape(-1, 2) / SIDE


def test_a_contour_lies_on_its_gland_at_true_proportions():
    gland = np.zeros((40, 200), bool)
    gland[1:11, 60:120] = True  # 30 mm each way, and near the edge, so that the crop is lopsided
    picture = draw("", gland * 100.0, {"reference": gland}, (3, 0.5))
    bright = np.argwhere(grey(picture) > 127)[:, ::-1] / len(grey(picture))
    outline = corners(picture.contours["reference"])
    assert outline.min(axis=0) == pytest.approx(bright.min(axis=0), abs=0.015)
    assert outline.max(axis=0) == pytest.approx(bright.max(axis=0), abs=0.015)
    assert np.ptp(outline[:, 0]) == pytest.approx(np.ptp(outline[:, 1]), abs=0.005)


def test_a_burned_in_name_is_not_shown_even_if_the_prediction_lies_on_it():
    gland, banner = np.zeros((2, 100, 100), bool)
    gland[40:70, 40:70] = banner[:10] = True
    masks = {"reference": gland, "predicted": gland | banner}
    assert draw("", gland + 9.0 * banner, masks, (1, 1)) == draw("", gland + 0.0, masks, (1, 1))
    assert draw("", 9.0 * banner, {"reference": gland & False, "predicted": banner}, (1, 1)).jpeg == b""


def test_the_head_is_at_the_top():
    towards_head = Image(np.indices(GRID.shape)[0].astype(np.float32), GRID)
    for picture in draw_planes({"reference": box(), "predicted": box()}, towards_head)[1:]:
        assert grey(picture)[20, 80] > grey(picture)[140, 80] + 100
