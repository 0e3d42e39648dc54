"""Between SimpleITK's images and ours."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import SimpleITK as sitk

from prostaray.data.formats.images.limits import check_voxel_count
from prostaray.data.formats.images.rasters import Raster, checked_size
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.library_settings import SharedContext, environment

MAX_AXIS_COSINE = 0.01
# These formats cannot leave a geometry unstated, so our files say it in the free-text field that all three keep.
NOTES_KEY = "ITK_FileNotes"
NO_FRAME_NOTE = "no patient frame"
NO_STEP_NOTE = "no slice step"
RAS_TO_LPS = np.diag([-1, -1, 1])

Described = sitk.Image | sitk.ImageFileReader


@contextmanager
def _tolerant() -> Iterator[None]:
    shown = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        # Without this ITK refuses directions that were merely rounded. `orthonormal` refuses real shear.
        with environment({"ITK_NIFTI_SFORM_PERMISSIVE": "ON"}):
            yield
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(shown)


TOLERANT_ITK = SharedContext(_tolerant)
# Hold it whenever ITK reads or writes a file: its format libraries keep state in globals, which threads can corrupt.
ITK_FILE_LOCK = threading.Lock()


def from_itk(image: sitk.Image, is_colour: bool = True) -> Raster:
    """An image in memory, as if read from a file."""
    source = "The image"
    return raster_of(image, grid_of(image, source), source, is_colour)


def to_itk(image: Image, note: str = "") -> sitk.Image:
    """Converts a scan or mask. `note` goes into the free-text field of a file that it is written to."""
    grid = image.grid
    voxels = image.voxels.astype(np.uint8) if image.voxels.dtype == bool else image.voxels
    rank = 2 if grid.stored_as_2d else 3
    converted = sitk.GetImageFromArray(voxels[0] if grid.stored_as_2d else voxels, isVector=False)
    converted.SetSpacing(grid.spacing_mm[::-1][:rank].tolist())
    converted.SetOrigin(grid.origin_mm[:rank].tolist())
    converted.SetDirection(grid.axes[:, ::-1][:rank, :rank].ravel().tolist())
    applies = {NO_FRAME_NOTE: not grid.in_patient_frame, NO_STEP_NOTE: not grid.slice_step_known, note: bool(note)}
    if notes := [text for text in applies if applies[text]]:
        converted.SetMetaData(NOTES_KEY, "; ".join(notes))
    return converted


def header_of(image: Described) -> dict[str, str]:
    """The metadata that ITK read from the file."""
    return {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}


def grid_of(image: Described, source: str, unit_mm: float = 1, step_stated: bool = True) -> Grid:
    """The image's grid, held against the limits. `unit_mm` is the file's unit of length."""
    rank, size, header = image.GetDimension(), image.GetSize(), header_of(image)
    components = (
        image.GetNumberOfComponentsPerPixel() if isinstance(image, sitk.Image) else image.GetNumberOfComponents()
    )
    check_voxel_count((components, *size[::-1]) if components > 1 else size[::-1], source)
    spatial = min(rank, 3)
    spacing, origin, direction = np.ones(3), np.zeros(3), np.eye(3)
    spacing[:spatial] = image.GetSpacing()[:spatial]
    origin[:spatial] = image.GetOrigin()[:spatial]
    direction[:spatial, :spatial] = np.reshape(image.GetDirection(), (rank, rank))[:spatial, :spatial]
    if header.get("ITK_sform_corrected") == "YES":
        # ITK's correction returns the rotation transposed, so take it from the file's own rows.
        direction[:spatial, :spatial] = sform_steps(header)[:spatial, :spatial]
    if not np.isfinite(origin).all():
        raise InputError(f"{source} has no valid origin. Export it again.")
    shape = (*size, 1, 1)[2::-1]
    notes = header.get(NOTES_KEY, "")
    spacing_mm = spacing * unit_mm
    if not (step_stated and rank > 2):
        spacing_mm[2] = 1
    unoriented_nifti = header.get("qform_code") == header.get("sform_code") == "0"
    unoriented_nrrd = isinstance(image, sitk.ImageFileReader) and image.GetImageIO() == "NrrdImageIO"
    unoriented_nrrd = unoriented_nrrd and "NRRD_space" not in header
    grid = Grid(
        shape,
        np.abs(spacing_mm)[::-1].copy(),
        origin * unit_mm,
        orthonormal(direction * np.where(spacing_mm < 0, -1, 1), source)[:, ::-1].copy(),
        in_patient_frame=rank > 2 and not (unoriented_nifti or unoriented_nrrd or NO_FRAME_NOTE in notes),
        slice_step_known=shape[0] > 1 and step_stated and NO_STEP_NOTE not in notes,
        stored_as_2d=rank == 2,
    )
    return checked_size(grid, source)


def orthonormal(directions: np.ndarray, source: object) -> np.ndarray:
    """The nearest perpendicular unit columns, for columns that miss being so only by rounding."""
    with np.errstate(all="ignore"):
        directions = directions / np.linalg.norm(directions, axis=0)
    skew = np.abs(directions.T @ directions - np.eye(3)).max()
    if np.isnan(skew):
        raise InputError(f"An axis of {source} has no length or direction. Export it again with its geometry.")
    if skew > MAX_AXIS_COSINE:
        raise InputError(f"The axes of {source} are not perpendicular. Resample it onto a grid without shear.")
    if skew < 1e-6:
        return directions
    left, _, right = np.linalg.svd(directions)
    return left @ right


def raster_of(image: sitk.Image, grid: Grid, source: str, is_colour: bool) -> Raster:
    """The image's values. With `is_colour`, three or four bytes a voxel are red, green, blue and alpha."""
    components = image.GetNumberOfComponentsPerPixel()
    values = sitk.GetArrayFromImage(image)
    may_be_colour = components in (3, 4) and values.dtype == np.uint8
    if image.GetDimension() > 3:
        values = np.moveaxis(values.reshape(-1, *grid.shape, components), 0, -1)
    values = values.reshape(*grid.shape, -1)
    # MetaImage cannot say that it is in colour. A single frame is; a volume may as well hold T2, ADC and diffusion.
    colour = may_be_colour and (is_colour or grid.shape[0] == 1 or bool((values[..., 1:3] == values[..., :1]).all()))
    return Raster(values, grid, source, colour=colour, header=header_of(image))


def sform_steps(header: dict[str, str]) -> np.ndarray:
    """The columns are the steps along x, y and z by a NIfTI's sform, in LPS millimetres."""
    return RAS_TO_LPS @ np.array([header[f"srow_{axis}"].split()[:3] for axis in "xyz"], float)


def itk_reason(error: RuntimeError) -> str:
    """ITK's own words, without its source file and object address."""
    text = " ".join(str(error).split())
    return text.rpartition("ERROR: ")[2].partition("): ")[2].rstrip(".") or text.rpartition("ERROR: ")[2].rstrip(".")
