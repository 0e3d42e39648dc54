import numpy as np
import pytest

from prostaray.evaluation.detection import Detection, detect


def line(text):
    return np.array([letter == "x" for letter in text.ljust(24)])[None, None]


@pytest.mark.parametrize(
    ("reference", "predicted", "expected"),
    [
        ("", "", Detection()),
        ("xx  xx", "", Detection(0, 2, 0)),
        ("", "xx  xx", Detection(0, 0, 2)),
        ("xx  xx", " xx     xx", Detection(1, 1, 1)),
        ("xxx xxx", "xxxxxxx", Detection(1, 1, 0)),
        ("xxxxxxx", "xxx xxx", Detection(1, 0, 1)),
        ("x" * 10, "x", Detection(1, 0, 0)),
        ("x" * 11, "x", Detection(0, 1, 1)),
        ("xxxxxx xx", "x xxxxxxx", Detection(2, 0, 0)),  # the best overlap alone would pair only one
    ],
)
def test_parts_are_paired_one_to_one(reference, predicted, expected):
    assert detect(line(reference), line(predicted)) == expected
