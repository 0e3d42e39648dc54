"""Stack the single images of a sweep into one volume, by their positions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prostaray.data.cases import Case
from prostaray.data.formats.images.limits import check_physical_size
from prostaray.errors import InputError
from prostaray.geometry.image import Image

EVEN_WITHIN, MOST_SLICES = 0.2, 1000  # the first is in steps
CURE = "Correct the case table, or empty the `position` column to take each image by itself."


def stacked(frames: Sequence[Case], images: Sequence[Image]) -> Image:
    """The frames' images or masks from the base to the apex. They must have one size and one pixel size."""
    first = images[0].grid
    for frame, image in zip(frames, images, strict=True):
        if image.grid.shape[0] > 1:
            raise InputError(f"{frame.image} has a position, and is a volume already. {CURE}")
        if image.grid.shape != first.shape or not np.allclose(image.grid.spacing_mm[1:], first.spacing_mm[1:], 1e-3):
            raise InputError(f"{frame.image} and {frames[0].image} are of one sweep, and differ in size. {CURE}")
    shown, step_mm = _slices(frames)
    axes = first.axes * [-1 if first.in_patient_frame and first.axes[2, 0] > 0 else 1, 1, 1]  # the base is headward
    grid = replace(
        first,
        shape=(len(shown), *first.shape[1:]),
        spacing_mm=np.r_[step_mm, first.spacing_mm[1:]],
        axes=axes,
        slice_step_known=True,
        stored_as_2d=False,
        nifti_placement=None,
    )
    check_physical_size(grid, f"The sweep of {frames[0].image}")
    names = [name for name in images[0].layers if all(name in image.layers for image in images)]
    layers = {name: np.concatenate([images[index].layers[name] for index in shown]) for name in names}
    return Image(np.concatenate([images[index].voxels for index in shown]), grid, layers)


def _slices(frames: Sequence[Case]) -> tuple[np.ndarray, float]:
    """The frame that each slice shows, and the step. Uneven frames are repeated, at about their least distance."""
    positions_mm = np.array([frame.position_mm for frame in frames], float)
    gaps_mm, length_mm, count = np.diff(positions_mm), np.ptp(positions_mm), len(frames) - 1
    if gaps_mm.min() * MOST_SLICES <= length_mm:
        close = frames[int(gaps_mm.argmin()) :][:2]
        raise InputError(f"{close[0].image} and {close[1].image} have all but the same position. {CURE}")
    evenly_mm = np.linspace(positions_mm[0], positions_mm[-1], count + 1)
    if np.abs(positions_mm - evenly_mm).max() > EVEN_WITHIN * length_mm / count:
        count = int(np.ceil(length_mm / gaps_mm.min() - 1e-3))
        evenly_mm = np.linspace(positions_mm[0], positions_mm[-1], count + 1)
    return np.searchsorted(positions_mm[:-1] + gaps_mm / 2, evenly_mm), float(length_mm / count)
