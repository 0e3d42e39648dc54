import numpy as np
import pytest

from prostaray.geometry.image import AXIAL_AXES, Grid
from prostaray.geometry.regions import extended_sections, runs_from_base, sections


def initials(names):
    return "".join(name[:1] or "." for name in names)


@pytest.mark.parametrize(
    ("gland", "expected_sections", "expected_zones"),
    [
        (".######.", ".bbmmaa.", "bbbmmaaa"),
        ("########", "bbmmmmaa", "bbmmmmaa"),
        (".##.###", ".bb.maa", "bbbmmaa"),
        (".##.", ".mm.", "mmmm"),
        ("...", "...", "..."),
    ],
)
def test_thirds_leave_the_rest_to_the_middle(gland, expected_sections, expected_zones):
    has_gland = np.array([letter == "#" for letter in gland])
    assert initials(sections(has_gland)) == expected_sections
    assert initials(extended_sections(has_gland)) == expected_zones


def test_the_base_is_towards_the_head_and_else_comes_first():
    shape, spacing = (5, 8, 8), np.ones(3)
    assert not runs_from_base(Grid(shape, spacing))
    assert runs_from_base(Grid(shape, spacing, axes=AXIAL_AXES * [-1, 1, 1]))
    assert runs_from_base(Grid(shape, spacing, in_patient_frame=False))
