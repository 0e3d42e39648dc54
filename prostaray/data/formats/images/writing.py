"""Write masks and maps as image files. The same voxels always give the same bytes."""

import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from prostaray.data.formats.images.itk import TOLERANT_ITK, to_itk
from prostaray.data.formats.images.nifti import copy_placement
from prostaray.data.names import MEDICAL_SUFFIXES, NIFTI_SUFFIXES, suffix
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.storage.location import Location

MASK_SUFFIXES = (*MEDICAL_SUFFIXES, ".png", ".tif", ".tiff", ".bmp")
MODEL_NOTE = "unreviewed prostaray mask"


def write_mask(mask: Image, destination: Location, by_model: bool = False) -> None:
    """Writes 0 and 1 in medical formats, and 0 and 255 in pictures, so that they can be seen.

    With `by_model`, the header says that the mask is a model's, so that no copy of it passes for a reference.
    """
    if suffix(destination.name, MEDICAL_SUFFIXES):
        mask = Image(mask.voxels.astype(bool, copy=False), mask.grid)
        write_image(mask, destination, model_note(mask.voxels) if by_model else "")
    elif suffix(destination.name, MASK_SUFFIXES):
        _write_picture(mask.voxels.astype(bool) * np.uint8(255), destination)
    else:
        raise InputError(f"Cannot write a mask as {destination}. End its name in one of {', '.join(MASK_SUFFIXES)}.")


def model_note(voxels: np.ndarray) -> str:
    """Marks these very voxels as a model's. An editor may keep the note, which then no longer fits."""
    return f"{MODEL_NOTE} {zlib.crc32(np.packbits(voxels != 0).tobytes()):08x}"


def write_image(image: Image, destination: Location, note: str = "") -> None:
    """Writes any voxels as NIfTI, MetaImage or NRRD."""
    ending = suffix(destination.name)
    with destination.writing() as path, TOLERANT_ITK:
        # ITK knows suffixes only in lower case.
        lowered = path.with_name(path.name[: -len(ending)] + ending)
        try:
            sitk.WriteImage(to_itk(image, note), str(lowered), useCompression=ending not in (".mhd", ".nhdr"))
        except RuntimeError as error:
            raise OSError("ITK could not write it") from error
        _check_complete(lowered, image)
        if ending in NIFTI_SUFFIXES and image.grid.nifti_placement:
            copy_placement(lowered, image.grid.nifti_placement)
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
