"""SimpleITK images, and the files that it reads: NIfTI, MetaImage and NRRD."""

import gzip
import math
import os
import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from prostaray.data.limits import by, check_physical_size, check_voxel_count
from prostaray.data.names import suffix
from prostaray.data.rasters import SPACING_RTOL, Raster
from prostaray.data.storage import Location
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image

# Without this ITK refuses directions that were merely rounded. Real shear is refused below.
os.environ["ITK_NIFTI_SFORM_PERMISSIVE"] = "ON"
sitk.ProcessObject.SetGlobalWarningDisplay(False)

MAX_AXIS_COSINE = 0.01
# These formats cannot leave a geometry unstated, so our files say it in the free-text field that all three keep.
NOTES_KEY = "ITK_FileNotes"
NO_FRAME_NOTE = "no patient frame"
NO_STEP_NOTE = "no slice step"
NIFTI_METRES = 1
RAS_TO_LPS = np.diag([-1, -1, 1])
READERS = {".nii": "NiftiImageIO", ".nii.gz": "NiftiImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}
# The NRRD and MetaImage libraries keep state in globals, and data sets are read from threads.
_ONE_READER = threading.Lock()

Described = sitk.Image | sitk.ImageFileReader


def from_itk(image: sitk.Image) -> Image:
    """A scan: float32, finite and grey."""
    source = "The image"
    return _raster(image, _grid(image, source), source).grey()


def to_itk(image: Image) -> sitk.Image:
    grid = image.grid
    voxels = image.voxels.astype(np.uint8) if image.voxels.dtype == bool else image.voxels
    rank = 2 if grid.stored_as_2d else 3
    converted = sitk.GetImageFromArray(voxels[0] if grid.stored_as_2d else voxels, isVector=False)
    converted.SetSpacing(grid.spacing_mm[::-1][:rank].tolist())
    converted.SetOrigin(grid.origin_mm[:rank].tolist())
    converted.SetDirection(grid.axes[:, ::-1][:rank, :rank].ravel().tolist())
    unstated = {NO_FRAME_NOTE: not grid.in_patient_frame, NO_STEP_NOTE: not grid.slice_step_known}
    if notes := [note for note, applies in unstated.items() if applies]:
        converted.SetMetaData(NOTES_KEY, "; ".join(notes))
    return converted


def read_medical_file(location: Location) -> Raster:
    source = str(location)
    reader = sitk.ImageFileReader()
    kind = READERS.get(suffix(location.name), "NrrdImageIO")
    reader.SetImageIO(kind)
    try:
        with _with_data_file(location) as path, nullcontext() if kind == "NiftiImageIO" else _ONE_READER:
            reader.SetFileName(str(path))
            reader.ReadImageInformation()
            grid = _grid(reader, source)
            if reader.HasMetaDataKey("nifti_type"):
                _check_nifti(reader, path, source)
            return _raster(reader.Execute(), grid, source)
    except (RuntimeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        reason = re.sub(r"^.*ERROR: (\w+\(\w+\): )?", "", str(error).strip().splitlines()[-1]).rstrip(".")
        raise InputError(f"Cannot read {source}: {reason}. It may be damaged or cut short: copy it again.") from error


def _header(image: Described) -> dict[str, str]:
    return {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}


def _grid(image: Described, source: str) -> Grid:
    rank, size, header = image.GetDimension(), image.GetSize(), _header(image)
    components = (
        image.GetNumberOfComponentsPerPixel() if isinstance(image, sitk.Image) else image.GetNumberOfComponents()
    )
    check_voxel_count((components, *size[::-1]) if components > 1 else size[::-1], source)
    spatial = min(rank, 3)
    spacing_mm, origin_mm, direction = np.ones(3), np.zeros(3), np.eye(3)
    spacing_mm[:spatial] = image.GetSpacing()[:spatial]
    origin_mm[:spatial] = image.GetOrigin()[:spatial]
    direction[:spatial, :spatial] = np.reshape(image.GetDirection(), (rank, rank))[:spatial, :spatial]
    if header.get("ITK_sform_corrected") == "YES":
        # ITK's correction returns the rotation transposed, so take it from the file's own rows.
        direction[:spatial, :spatial] = _sform(header)[:spatial, :spatial]
    if not np.isfinite(origin_mm).all():
        raise InputError(f"{source} has no valid origin. Export it again.")
    shape = (*size, 1, 1)[2::-1]
    notes = header.get(NOTES_KEY, "")
    unoriented_nifti = header.get("qform_code") == header.get("sform_code") == "0"
    unoriented_nrrd = isinstance(image, sitk.ImageFileReader) and image.GetImageIO() == "NrrdImageIO"
    unoriented_nrrd = unoriented_nrrd and "NRRD_space" not in header
    grid = Grid(
        shape,
        np.abs(spacing_mm)[::-1].copy(),
        origin_mm,
        orthonormal(direction * np.where(spacing_mm < 0, -1, 1), source)[:, ::-1].copy(),
        in_patient_frame=rank > 2 and not (unoriented_nifti or unoriented_nrrd or NO_FRAME_NOTE in notes),
        slice_step_known=shape[0] > 1 and NO_STEP_NOTE not in notes,
        stored_as_2d=rank == 2,
    )
    # A spacing of 1 may be a placeholder that the user is about to replace.
    check_physical_size(grid if (grid.spacing_mm != 1).any() else replace(grid, shape=(1, 1, 1)), source)
    return grid


def orthonormal(directions: np.ndarray, source: object) -> np.ndarray:
    """The nearest perpendicular unit columns, for columns that miss being so only by rounding."""
    with np.errstate(all="ignore"):
        directions = directions / np.linalg.norm(directions, axis=0)
    skew = np.abs(directions.T @ directions - np.eye(3)).max()
    if not skew <= MAX_AXIS_COSINE:
        raise InputError(f"The axes of {source} are not perpendicular. Resample it onto a grid without shear.")
    if skew < 1e-6:
        return directions
    left, _, right = np.linalg.svd(directions)
    return left @ right


def _raster(image: sitk.Image, grid: Grid, source: str) -> Raster:
    components = image.GetNumberOfComponentsPerPixel()
    values = sitk.GetArrayFromImage(image)
    colour = components in (3, 4) and values.dtype == np.uint8
    if image.GetDimension() > 3:
        values = np.moveaxis(values.reshape(-1, *grid.shape, components), 0, -1)
    return Raster(values.reshape(*grid.shape, -1), grid, source, colour=colour, header=_header(image))


def _sform(header: dict[str, str]) -> np.ndarray:
    """Its columns are the steps along x, y and z, in LPS millimetres."""
    return RAS_TO_LPS @ np.array([header[f"srow_{axis}"].split()[:3] for axis in "xyz"], float)


def _check_nifti(reader: sitk.ImageFileReader, path: Path, source: str) -> None:
    header = _header(reader)
    if int(header["xyzt_units"]) & 7 == NIFTI_METRES:
        raise InputError(f"{source} gives its spacing in metres. Save it with its geometry in millimetres.")
    if header["sform_code"] != "0":
        axes = [axis for axis, length in enumerate(reader.GetSize()[:3]) if length > 1]
        pixdim_mm, sform_mm = np.abs(reader.GetSpacing())[axes], np.linalg.norm(_sform(header), axis=0)[axes]
        if not np.allclose(pixdim_mm, sform_mm, rtol=SPACING_RTOL, atol=0.005):
            raise InputError(
                f"{source} states two spacings: {by(pixdim_mm)} mm in pixdim and {by(sform_mm)} mm in its sform. "
                "Save it again with the right one in both."
            )
    # ITK fills what a cut-off file lacks with zeros, and says nothing.
    expected = int(float(header["vox_offset"])) + math.prod(reader.GetSize()) * int(header["bitpix"]) // 8
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        stream.seek(expected - 1)
        if not stream.read(2):
            raise EOFError("it ends before its last voxel")


@contextmanager
def _with_data_file(location: Location) -> Iterator[Path]:
    """A local path, with the file that a detached header names beside it."""
    with location.reading() as path:
        if suffix(location.name) in (".mhd", ".nhdr"):
            named = re.search(rb"^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", path.read_bytes(), re.MULTILINE)
            name = os.fsdecode(named[1]) if named else "LOCAL"
            if not name.startswith(("LOCAL", "LIST")) and "%" not in name:
                data = location.parent / name
                if not data.exists():
                    raise InputError(f"{location} keeps its voxels in {data}, which is missing. Copy both files.")
                if not location.is_local:
                    (path.parent / data.name).write_bytes(data.read_bytes())
        yield path
