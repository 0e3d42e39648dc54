"""How one scan lies in another: by their headers, a DICOM registration or an ITK transform."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from prostaray.data.formats.images.itk import ITK_FILE_LOCK, TOLERANT_ITK, to_itk
from prostaray.data.formats.images.itk_paths import itk_folder
from prostaray.data.formats.scans import Scan, readable
from prostaray.data.names import suffix
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.metrics import bounding_box
from prostaray.geometry.solids import LEAST_REACH_MM, Solid
from prostaray.storage.location import Location

ITK_SUFFIXES = (".tfm", ".txt", ".mat", ".h5", ".hdf5")
SEARCH_MM, BEYOND_MM = 4.0, 60.0  # the solid is first looked for on a coarse lattice, which reaches beyond the scan


def transform_between(scan: Scan, onto: Scan, file: Location | None) -> sitk.Transform | None:
    """From points of `onto` to points of `scan`, as ITK has it. None where both are in one frame of reference."""
    from prostaray.data.formats.dicom import registration

    if file is None:
        registration.require_one_frame(scan.series, onto.series)
        return None
    with readable(file):
        if ending := suffix(file.name, ITK_SUFFIXES):
            return _itk_transform(file, ending)
        matrix = registration.matrix_between(file, scan.series, onto.series)
    return sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())


def carried(solid: Solid, transform: sitk.Transform, onto: Grid) -> Solid | None:
    """The solid in the other scan's frame. None if it lies nowhere near that scan."""
    levels = to_itk(solid.levels)

    def resampled(grid: Grid) -> np.ndarray:
        target = to_itk(Image(np.zeros(grid.shape, np.uint8), grid))
        return sitk.GetArrayFromImage(sitk.Resample(levels, target, transform, defaultPixelValue=LEAST_REACH_MM))

    def lattice(origin_mm: np.ndarray, extent_mm: np.ndarray, step_mm: float) -> Grid:
        return Grid(tuple((extent_mm // step_mm + 1).astype(int).tolist()), np.full(3, step_mm), origin_mm, onto.axes)

    extent_mm = onto.spacing_mm * onto.shape + 2 * BEYOND_MM
    coarse = lattice(onto.to_patient(-BEYOND_MM / onto.spacing_mm), extent_mm, SEARCH_MM)
    if not (is_near := resampled(coarse) < SEARCH_MM).any():
        return None
    low, high = np.transpose([(side.start - 2, side.stop + 1) for side in bounding_box(is_near)])
    fine = lattice(coarse.to_patient(low), (high - low) * SEARCH_MM, solid.levels.grid.spacing_mm.max())
    return Solid(Image(np.pad(resampled(fine)[1:-1, 1:-1, 1:-1], 1, constant_values=LEAST_REACH_MM), fine))


def _itk_transform(file: Location, ending: str) -> sitk.Transform:
    with itk_folder() as folder, TOLERANT_ITK:
        (copy := Path(folder, f"transform{ending}")).write_bytes(file.read_bytes())
        try:
            with ITK_FILE_LOCK:
                transform = sitk.ReadTransform(str(copy))
        except RuntimeError as error:
            raise InputError(f"{file} is no ITK transform. Save it from 3D Slicer or ITK as .tfm or .h5.") from error
    if transform.GetDimension() != 3:
        raise InputError(f"{file} is a transform of 2D images. Give one between the two volumes.")
    return transform
