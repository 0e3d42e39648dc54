"""A case's further channels: which it has, and putting them on the first one's grid."""

import re
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from prostaray.data import names
from prostaray.data.cases import Case, Channel
from prostaray.data.formats.alignment import describe, start_on
from prostaray.data.formats.images.itk import to_itk
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image

MOST_FILES = 16


def unnamed_channel(index: int) -> str:
    """The name of a channel that is known only by its number."""
    return f"channel_{index}"


def available_channels(case: Case, volumes: int) -> list[Channel]:
    """Those that its data set lists, or else the file's other volumes, or the files NAME_0001 and so on beside it."""
    if case.listed_channels:
        return list(case.listed_channels)
    if volumes > 1:
        others = [index for index in range(volumes) if index != (case.channel or 0)]
        return [Channel(unnamed_channel(index), index, case.image, index) for index in others]
    if not (numbered := re.search(r"_(\d{4})$", names.stem(case.image.name))) or int(numbered[1]) >= MOST_FILES:
        return []
    files = {index: names.numbered_file(case.image, index) for index in range(MOST_FILES) if index != int(numbered[1])}
    return [Channel(unnamed_channel(index), index, file) for index, file in files.items() if file.exists()]


def wanted_channels(case: Case, available: list[Channel]) -> list[Channel]:
    """Those to read, under the names asked for. A number decides only where one side has no name."""
    if case.channels is None or case.channels == "all":
        chosen = [one for one in available if case.channels or one.is_column]
    else:
        chosen = []
        for name, index in case.channels:
            has_name = bool(name) and name != unnamed_channel(index or 0)
            by_number = [one for one in available if one.index == index]
            matches = [one for one in available if one.name == name]
            matches = matches or [one for one in by_number if not has_name or one.name == unnamed_channel(one.index)]
            chosen.append(
                replace(matches[0], name=name or matches[0].name)
                if matches
                else Channel(name or unnamed_channel(index or 0), index or 0, None)
            )
    for one in chosen:
        if one.image is None:
            others = ", ".join(other.name for other in available if other.image) or "no other"
            raise InputError(
                f"{case.image} lacks the channel {one.name}; it has {others}. Give it in a column `image.{one.name}`, "
                f"as volume {one.index} of a 4D file, as a file NAME_{one.index:04d}, or in the DICOM study's folder."
            )
    return chosen


def resampled_onto(channel: Image, grid: Grid, source: object) -> np.ndarray:
    """The channel's values on `grid`, by their geometry. What lies outside its field is NaN."""
    turned = channel.reordered(grid.axes)
    if (
        turned.voxels.shape == tuple(grid.shape)
        and (start := start_on(turned.grid, grid)) is not None
        and not start.any()
    ):
        return turned.voxels
    if not (
        grid.in_patient_frame
        and channel.grid.in_patient_frame
        and grid.slice_step_known == channel.grid.slice_step_known
    ):
        raise InputError(
            f"{source} is on another grid than the first channel, and a header lacks its geometry. Resample it."
        )
    target = to_itk(Image(np.zeros(grid.shape, np.uint8), grid))
    values = sitk.GetArrayFromImage(sitk.Resample(to_itk(channel), target, defaultPixelValue=np.nan))
    if np.isnan(values).all():
        raise InputError(
            f"{source} does not overlap the first channel. Check that they belong together.\n"
            f"    channel: {describe(channel.grid)}\n    first:   {describe(grid)}"
        )
    return values
