"""Write masks and maps as image files. The same voxels always give the same bytes."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from prostaray.data.itk import to_itk
from prostaray.data.names import MEDICAL_SUFFIXES, suffix
from prostaray.data.storage import Location
from prostaray.errors import InputError
from prostaray.geometry.image import Image

MASK_SUFFIXES = (*MEDICAL_SUFFIXES, ".png", ".tif", ".tiff", ".bmp")


def write_mask(mask: Image, destination: Location) -> None:
    """0 and 1 in medical formats; 0 and 255 in pictures, so that they can be seen."""
    if suffix(destination.name, MEDICAL_SUFFIXES):
        write_image(Image(mask.voxels.astype(bool, copy=False), mask.grid), destination)
    elif suffix(destination.name, MASK_SUFFIXES):
        _write_picture(mask.voxels.astype(bool) * np.uint8(255), destination)
    else:
        raise InputError(f"Cannot write a mask as {destination}. End its name in one of {', '.join(MASK_SUFFIXES)}.")


def write_image(image: Image, destination: Location) -> None:
    """Any voxels, as NIfTI, MetaImage or NRRD."""
    ending = suffix(destination.name)
    with destination.writing() as path:
        # ITK knows suffixes only in lower case.
        lowered = path.with_name(path.name[: -len(ending)] + ending)
        try:
            sitk.WriteImage(to_itk(image), str(lowered), useCompression=ending not in (".mhd", ".nhdr"))
        except RuntimeError as error:
            raise OSError("ITK could not write it") from error
        _check_complete(lowered, image)
        lowered.rename(path)


def _check_complete(path: Path, image: Image) -> None:
    """ITK's writers do not all notice a full disk."""
    try:
        written = sitk.GetArrayFromImage(sitk.ReadImage(str(path)))
    except RuntimeError as error:
        raise OSError("it was cut short") from error
    if not np.array_equal(written.ravel(), image.voxels.ravel(), equal_nan=written.dtype.kind == "f"):
        raise OSError("it was cut short")


def _write_picture(voxels: np.ndarray, destination: Location) -> None:
    from PIL import Image as Pillow

    first, *others = (Pillow.fromarray(frame) for frame in voxels)
    is_tiff = suffix(destination.name) in (".tif", ".tiff")
    if others and not is_tiff:
        raise InputError(f"{destination} cannot hold {len(voxels)} slices. End its name in .nii.gz or .tif.")
    with destination.writing() as path:
        if is_tiff:
            first.save(path, save_all=True, append_images=others, compression="tiff_adobe_deflate")
        else:
            first.save(path)
