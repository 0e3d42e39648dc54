"""Base, mid-gland and apex: thirds of the slices that the gland spans."""

import numpy as np

from prostaray.geometry.image import AXIAL_AXES, Grid

SECTIONS = ("base", "mid", "apex")


def runs_from_base(grid: Grid) -> bool:
    """Whether the first stored slice is on the base's side. It is, unless the patient frame says otherwise."""
    order, reverse = grid.reordering_to(AXIAL_AXES)
    towards_head = order[0] == 0 and not reverse[0]
    return not (grid.in_patient_frame and towards_head)


def sections(has_gland: np.ndarray) -> list[str]:
    """Each slice's section, for slices ordered from the base; "" where there is no gland."""
    return [str(name) if present else "" for name, present in zip(extended_sections(has_gland), has_gland, strict=True)]


def extended_sections(has_gland: np.ndarray) -> np.ndarray:
    """Like `sections`, but base and apex run on to the image's ends, so that a contour beyond the gland has one too.

    What is left over from the thirds goes to the middle, so a gland of one or two slices has only a middle.
    """
    names = np.full(len(has_gland), "", dtype="<U4")
    occupied = np.flatnonzero(has_gland)
    if occupied.size:
        start, stop = occupied[0], occupied[-1] + 1
        third = (stop - start) // 3
        names[:] = "mid"
        if third:
            names[: start + third] = "base"
            names[stop - third :] = "apex"
    return names
