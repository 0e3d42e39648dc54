"""What a file's name says: its format, and the case that it belongs to."""

import re
import unicodedata
from collections.abc import Iterable

from prostaray.data.storage import Location
from prostaray.errors import InputError

MEDICAL_SUFFIXES = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
PICTURE_SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp")
RASTER_SUFFIXES = MEDICAL_SUFFIXES + PICTURE_SUFFIXES
DICOM_SUFFIXES = (".rtstruct.dcm", ".seg.dcm", ".dcm")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
COMPANIONS = (".raw", ".zraw", ".raw.gz", ".json", *TABLE_SUFFIXES)  # beside images, and never DICOM
MASK_ENDINGS = ("_segmentation", "_gt")
MAP_ENDINGS = ("_probability", "_certainty")
# File systems allow 255 bytes; the rest is for the suffixes that outputs get.
MAX_NAME_BYTES = 200


def suffix(name: str, known: tuple[str, ...] = RASTER_SUFFIXES + DICOM_SUFFIXES) -> str:
    """The known suffix that the name ends in, in lower case, or an empty string."""
    return next((ending for ending in known if name.lower().endswith(ending)), "")


def stem(name: str) -> str:
    return name[: len(name) - len(suffix(name))]


def case_name(file_name: str) -> str:
    """The name without extensions or a layout's suffix."""
    return re.sub(f"(?<=.)(_0000|{'|'.join(MASK_ENDINGS)})$", "", stem(file_name), flags=re.IGNORECASE)


def is_raster(location: Location) -> bool:
    return bool(suffix(location.name, RASTER_SUFFIXES))


def is_picture(location: Location) -> bool:
    return bool(suffix(location.name, PICTURE_SUFFIXES))


def is_named_as_mask(location: Location) -> bool:
    return stem(location.name).lower().endswith(MASK_ENDINGS) or suffix(location.name) == ".seg.nrrd"


def is_named_as_map(location: Location) -> bool:
    return stem(location.name).endswith(MAP_ENDINGS)


def relative_path(location: Location, folder: Location) -> str:
    return location.path[len(folder.path) :].lstrip("/")


def common_folder(files: Iterable[Location]) -> Location:
    first, *others = sorted({file.parent for file in files})
    while first.path.strip("/") and not all(is_within(other, first) for other in others):
        first = first.parent
    return first


def is_within(location: Location, folder: Location) -> bool:
    return f"{location.path}/".startswith(f"{folder.path.rstrip('/')}/")


def visible_files(folder: Location) -> list[Location]:
    """Every file below a folder, without the hidden ones that macOS and archives leave (`._scan.nii.gz`)."""
    try:
        return [file for file in folder.files() if "/." not in "/" + relative_path(file, folder)]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error}. Check its permissions.") from error


def is_safe_name(name: str) -> bool:
    """Whether it can be a file's name, inside the folder that it is meant for."""
    return bool(re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name)) and len(name.encode()) <= MAX_NAME_BYTES


def collision_key(name: str) -> str:
    """Equal for names that are one file on macOS."""
    return unicodedata.normalize("NFC", name).casefold()
