"""Write masks and maps as image files. The same voxels always give the same bytes."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import SimpleITK as sitk

from prostaray.data.cases import Author
from prostaray.data.formats.images.itk import ITK_FILE_LOCK, TOLERANT_ITK, header_of, to_itk
from prostaray.data.formats.images.itk_paths import DETACHED, written_by_itk
from prostaray.data.formats.images.nifti import copy_placement
from prostaray.data.names import MEDICAL_SUFFIXES, NIFTI_SUFFIXES, suffix
from prostaray.data.structures import Style
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.storage.location import Location

MASK_SUFFIXES = (*MEDICAL_SUFFIXES, ".png", ".tif", ".tiff", ".bmp")
MODEL_NOTE, NAMES_NOTE = "prostaray model", "labels "
EDITED_NOTE = f"{MODEL_NOTE} edited"
NOTES_BYTES = 46  # of NIfTI's 79, beside the notes on the geometry. Longer names are left to the record


def write_mask(mask: Image, destination: Location, drawn_by: Author = "other", names: Sequence[str] = ()) -> None:
    """Writes a mask as 0 and 1, or labels as 1, 2 and so on with their `names`. A picture's one label is 255.

    The header says if the mask is a model's, or started from one, so that no copy of it passes for a reference.
    """
    voxels = mask.voxels.astype(np.uint8 if len(names) > 1 else bool, copy=False)
    if suffix(destination.name, MEDICAL_SUFFIXES):
        note = _author_note(voxels, drawn_by)
        notes = "; ".join(filter(None, [note, NAMES_NOTE + ",".join(names) if names else ""]))
        write_image(Image(voxels, mask.grid), destination, notes if len(notes.encode()) <= NOTES_BYTES else note)
    elif suffix(destination.name, MASK_SUFFIXES):
        _write_picture(voxels * np.uint8(1 if len(names) > 1 else 255), destination)
    else:
        raise InputError(f"Cannot write a mask as {destination}. End its name in one of {', '.join(MASK_SUFFIXES)}.")


def label_image(masks: Sequence[Image]) -> Image:
    """Masks that do not overlap as the values 1, 2 and so on."""
    if len(masks) == 1:
        return masks[0]
    return Image(
        np.select([mask.voxels for mask in masks], np.arange(1, len(masks) + 1, dtype=np.uint8), np.uint8(0)),
        masks[0].grid,
    )


def write_segments(
    masks: Mapping[Style, np.ndarray], grid: Grid, destination: Location, drawn_by: Author = "other"
) -> None:
    """Writes named masks with their colours as 3D Slicer's .seg.nrrd. Those that overlap go into separate layers."""
    layers: list[np.ndarray] = []
    fields = {"Segmentation_MasterRepresentation": "Binary labelmap"}
    for index, (style, voxels) in enumerate(masks.items()):
        name = style.name
        place = next((place for place, layer in enumerate(layers) if not layer[voxels].any()), len(layers))
        layers += [np.zeros(grid.shape, np.uint8)] * (place == len(layers))
        layers[place][voxels] = index + 1
        colour = " ".join(f"{value / 255:.3f}" for value in style.colour_at(index))
        extent = " ".join(f"0 {size - 1}" for size in grid.shape[::-1])
        own = {"ID": name, "Name": name, "Color": colour, "Layer": place, "LabelValue": index + 1, "Extent": extent}
        fields |= {f"Segment{index}_{key}": str(value) for key, value in own.items()}
    parts = [to_itk(Image(layer, grid), _author_note(np.stack(layers, -1), drawn_by)) for layer in layers]
    image = sitk.Compose(parts) if len(parts) > 1 else parts[0]
    for key, value in (header_of(parts[0]) | fields).items():
        image.SetMetaData(key, value)
    _write_itk(image, destination, None)


def model_note(voxels: np.ndarray) -> str:
    """Marks these very voxels as a model's. An editor may keep the note, which then no longer fits."""
    return f"{MODEL_NOTE} {zlib.crc32(np.ascontiguousarray(voxels, np.uint8).data):08x}"


def _author_note(voxels: np.ndarray, drawn_by: Author) -> str:
    return model_note(voxels) if drawn_by == "model" else EDITED_NOTE * (drawn_by == "corrected")


def noted_names(notes: str) -> list[str]:
    """The names of a label image's values, where `write_mask` wrote it."""
    return next(
        (note.removeprefix(NAMES_NOTE).split(",") for note in notes.split("; ") if note.startswith(NAMES_NOTE)), []
    )


def write_image(image: Image, destination: Location, note: str = "") -> None:
    """Writes any voxels as NIfTI, MetaImage or NRRD."""
    _write_itk(to_itk(image, note), destination, image.grid.nifti_placement)


def _write_itk(image: sitk.Image, destination: Location, placement: tuple[float, ...] | None) -> None:
    ending = suffix(destination.name)
    with destination.writing() as final, written_by_itk(final, ending) as path, TOLERANT_ITK:
        try:
            with ITK_FILE_LOCK:
                sitk.WriteImage(image, str(path), useCompression=ending not in DETACHED)
                written = sitk.GetArrayFromImage(sitk.ReadImage(str(path)))  # its writers do not all notice a full disk
        except RuntimeError as error:
            raise OSError("ITK could not write it whole") from error
        if not np.array_equal(
            written.ravel(), sitk.GetArrayViewFromImage(image).ravel(), equal_nan=written.dtype.kind == "f"
        ):
            raise OSError("it was cut short")
        if ending in NIFTI_SUFFIXES and placement:
            copy_placement(path, placement)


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
