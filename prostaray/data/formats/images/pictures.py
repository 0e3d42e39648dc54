"""PNG, TIFF, JPEG and BMP. Their dots per inch are for printers, and never taken for a pixel size."""

import io

import numpy as np
from PIL import Image as Pillow
from PIL import ImageOps, ImageSequence

from prostaray.data.formats.images.limits import check_voxel_count
from prostaray.data.formats.images.rasters import Raster, damaged, picture_grid
from prostaray.errors import InputError
from prostaray.storage.location import Location

FORMATS = ("PNG", "TIFF", "JPEG", "BMP")


def read_picture(location: Location, as_labels: bool = False) -> Raster:
    """The pages of a TIFF are slices. With `as_labels`, a palette picture gives its indices instead of its colours."""
    content = location.read_bytes()
    try:
        with Pillow.open(io.BytesIO(content), formats=FORMATS) as picture:
            picture.verify()  # decoding alone ignores a PNG's checksums
        with Pillow.open(io.BytesIO(content), formats=FORMATS) as picture:
            count = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
            check_voxel_count((count, picture.height, picture.width), location)
            pages = ImageSequence.Iterator(picture)
            frames = [_pixels(ImageOps.exif_transpose(pages[index]), as_labels) for index in range(count)]
    except Pillow.UnidentifiedImageError as error:
        raise InputError(f"{location} is not a PNG, TIFF, JPEG or BMP picture. Export it again.") from error
    except (ValueError, KeyError, Pillow.DecompressionBombError) as error:
        raise InputError(f"Cannot read {location} as a picture: {error}. Save it as a plain PNG or TIFF.") from error
    except (OSError, SyntaxError, EOFError) as error:
        raise damaged(location, error) from error
    if len({frame.shape for frame in frames}) > 1:
        raise InputError(f"The pages of {location} differ in size. Save each as a file of its own.")
    values = np.stack(frames)
    grid = picture_grid(values.shape[:3])
    return Raster(values, grid, str(location), pixel_size_known=False, colour=values.shape[-1] > 1)


def _pixels(picture: Pillow.Image, as_labels: bool) -> np.ndarray:
    if picture.mode == "P" and as_labels:
        indices, colours = np.asarray(picture), np.asarray(picture.convert("RGB"))
        black = ~colours.any(axis=-1)
        # Programs that shrink files reorder the palette, so black is the background wherever it went.
        if black.any() and not (indices[black] == 0).any():
            indices = np.where(black, 0, np.where(indices == 0, indices[black][0], indices))
        return indices[..., None]
    if picture.mode == "P" or len(picture.getbands()) > 1:
        return np.asarray(picture.convert("RGBA"))
    return np.asarray(picture)[..., None]
