from dataclasses import replace

import numpy as np
import pytest

from prostaray.data.phantoms import mr_phantom
from prostaray.geometry.mesh import icosphere
from prostaray.geometry.metrics import dice
from prostaray.geometry.sampling import Volume
from prostaray.models.mr.published import hough
from prostaray.models.mr.published.agreement import OFFSET_MM, misfit_mm
from prostaray.models.mr.surface.search import Detections
from tests.trained import mr_model

SPHERE = icosphere()
IMAGE = Volume(np.zeros((100, 100, 100)), np.ones(3), np.zeros(3))


@pytest.mark.parametrize(
    ("centre_mm", "sight", "expected_mm"),
    [((50, 50, 50), 1, 0), ((50, 50, 50), 0, OFFSET_MM), ((50, 50, -0.5), 1, OFFSET_MM / 2)],
)
def test_the_misfit_of_a_detector_that_sees_a_ball_or_nothing(centre_mm, sight, expected_mm):
    def detect(vertices):
        centres = SPHERE.centring @ vertices
        distances = sight * (20 - np.linalg.norm(centres - centre_mm, axis=1))
        return Detections(centres, SPHERE.normals(vertices), distances[None], np.ones((1, len(centres))))

    assert misfit_mm(IMAGE, 20 * SPHERE.directions + centre_mm, detect) == pytest.approx(expected_mm, abs=0.2)


def test_a_wrong_peak_is_passed_over_and_flagged_if_it_is_the_only_one(monkeypatch):
    model, (image, mask), real = mr_model("published"), mr_phantom(100), hough.peaks
    segmenter = replace(model, specification=model.specification.with_several_starts()).segmenter

    def result_with(count):
        def peaks(*arguments):
            right = real(*arguments)[0]
            return [replace(right, votes=right.votes + 1, centre_mm=right.centre_mm + [0, -45, 45]), right][:count]

        monkeypatch.setattr(hough, "peaks", peaks)
        (result,) = segmenter.segment([image])
        return dice(result.mask.voxels, mask.voxels), "start may have failed" in "; ".join(result.review_reasons)

    (lost, is_flagged), (found, is_doubted) = result_with(1), result_with(2)
    assert lost < 0.3 and is_flagged and found > 0.8 and not is_doubted
