"""Read a case's scan, whatever its format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prostaray.data.cases import Case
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

    image: Image
    stored_grid: Grid  # the file's own, on which a viewer shows it; `image` has the spacing that the user gave
    series: "Series | None" = None

    @property
    def modality(self) -> str | None:
        """DICOM's name for it, or None for other formats."""
        return self.series.modality if self.series else None


def read_scan(case: Case) -> Image:
    """Reads the case's scan as a grey image."""
    return open_scan(case).image


def open_scan(case: Case) -> Scan:
    """Reads the case's scan, and keeps its file's grid and series."""
    series = None
    with readable(case.image):
        if is_raster(case.image):
            raster = read_raster(case.image)
        else:
            from prostaray.data.formats.dicom.series import series_of
            from prostaray.data.formats.dicom.volumes import read_series

            series = series_of(case)
            raster = read_series(series)
    image = raster.grey(case.spacing_mm, case.channel)
    is_placed = raster.pixel_size_known and (series is None or raster.grid.in_patient_frame)
    return Scan(image, raster.grid if is_placed else image.grid, series)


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
