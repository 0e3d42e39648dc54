"""Read a case's scan, whatever its format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from prostaray.data.cases import Case, Channel
from prostaray.data.formats.channels import available_channels, resampled_onto, wanted_channels
from prostaray.data.formats.frames import stacked
from prostaray.data.formats.images.nifti import read_nifti
from prostaray.data.formats.images.nrrd_and_meta import read_nrrd_or_meta
from prostaray.data.formats.images.rasters import Raster
from prostaray.data.names import NIFTI_SUFFIXES, UNREAD_FORMATS, is_picture, is_raster, suffix
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.storage.location import Location

if TYPE_CHECKING:
    from prostaray.data.formats.dicom.series import Series


@dataclass(frozen=True, eq=False)
class Scan:
    """A scan, and what its outputs need to know of its file."""

    image: Image  # its layers are the further channels
    stored_grid: Grid  # the file's own, on which a viewer shows it; `image` has the spacing that the user gave
    series: "Series | None" = None
    channels: tuple[Channel, ...] = ()  # the further ones that were read
    unused_channels: tuple[str, ...] = ()

    @property
    def modality(self) -> str | None:
        """DICOM's name for it, or None for other formats."""
        return self.series.modality if self.series else None


def read_scan(case: Case) -> Image:
    """Reads the case's scan as a grey image."""
    return open_scan(case).image


def open_scan(case: Case) -> Scan:
    """Reads the case's scan and the channels that it asks for, and keeps its file's grid and series."""
    series = None
    if case.frames:
        scans = [open_scan(replace(one, channels=case.channels, first_volume=case.first_volume)) for one in case.frames]
        return Scan(image := stacked(case.frames, [scan.image for scan in scans]), image.grid)
    with readable(case.image):
        if is_raster(case.image):
            raster = read_raster(case.image)
        else:
            from prostaray.data.formats.dicom.series import series_and_channels
            from prostaray.data.formats.dicom.volumes import read_series

            series, in_study = series_and_channels(case, to_read=True)
            raster, case = read_series(series), replace(case, listed_channels=case.listed_channels or in_study)
    return scan_of(case, raster, series)


def scan_of(case: Case, raster: Raster, series: "Series | None" = None) -> Scan:
    """Takes the case's first channel from a file that is read already, and finds the others."""
    if case.channels and case.channel is None and raster.values.shape[-1] > 1:
        others = [] if case.channels == "all" else [index for _, index in case.channels]
        first = min({*range(len(others) + 1)} - {*others})
        case = replace(case, channel=first if case.first_volume is None else case.first_volume)
    image = raster.grey(case.spacing_mm, case.channel)
    available = available_channels(case, 1 if raster.colour and case.channel is None else raster.values.shape[-1])
    wanted = wanted_channels(case, available)
    layers = {channel.name: _read_channel(case, channel, raster, series, image.grid) for channel in wanted}
    unused = tuple(one.name for one in available if one.image and one.index not in [own.index for own in wanted])
    is_placed = raster.pixel_size_known and (series is None or raster.grid.in_patient_frame)
    return Scan(replace(image, layers=layers), raster.grid if is_placed else image.grid, series, tuple(wanted), unused)


def _read_channel(case: Case, channel: Channel, first: Raster, series: "Series | None", grid: Grid) -> np.ndarray:
    assert channel.image
    if channel.image == case.image and channel.volume is not None:
        return first.grey(case.spacing_mm, channel.volume).voxels
    with readable(channel.image):
        if is_raster(channel.image):
            raster = read_raster(channel.image)
        else:
            from prostaray.data.formats.dicom.series import series_of_channel
            from prostaray.data.formats.dicom.volumes import read_series

            raster = read_series(series_of_channel(channel, series))
    is_open = not raster.pixel_size_known or not first.pixel_size_known or (raster.grid.spacing_mm[1:] == 1).all()
    return resampled_onto(raster.grey(case.spacing_mm if is_open else None, channel.volume), grid, raster.source)


def read_raster(location: Location, as_labels: bool = False) -> Raster:
    """Reads any image file but DICOM, by its name."""
    if is_picture(location):
        from prostaray.data.formats.images.pictures import read_picture

        return read_picture(location, as_labels)
    return (read_nifti if suffix(location.name, NIFTI_SUFFIXES) else read_nrrd_or_meta)(location)


@contextmanager
def readable(location: Location) -> Iterator[None]:
    """Wraps the reading of a file, so that a missing or forbidden one is an InputError."""
    try:
        if location.is_broken_link():
            raise InputError(f"{location} is a link to a file that is not there. Mend the link, or remove it.")
        if not location.exists():
            raise InputError(f"{location} does not exist. Check the path; in a case table it is relative to the table.")
        if (ending := suffix(location.name, tuple(UNREAD_FORMATS))) and not location.is_folder():
            raise InputError(f"{location} is {UNREAD_FORMATS[ending]}.")
        yield
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error.strerror or error}. Check its permissions.") from error
