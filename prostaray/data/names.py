"""What a file's name says: its format, and the case that it belongs to."""

import re
import unicodedata
from collections.abc import Iterable

from prostaray.errors import InputError
from prostaray.storage.location import IS_WINDOWS, Location, printable

MEDICAL_SUFFIXES = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")  # read and written
PAIR_SUFFIXES = (".hdr", ".hdr.gz", ".img", ".img.gz")
NIFTI_SUFFIXES = (".nii.gz", ".nii", *PAIR_SUFFIXES)
PICTURE_SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp")
RASTER_SUFFIXES = MEDICAL_SUFFIXES + PAIR_SUFFIXES + PICTURE_SUFFIXES
DICOM_SUFFIXES = (".rtstruct.dcm", ".seg.dcm", ".dcm", ".zip")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
# Beside images, and never DICOM.
COMPANIONS = (".raw", ".zraw", ".raw.gz", ".json", ".bval", ".bvec", ".stl", ".ply", ".vtk", ".html", *TABLE_SUFFIXES)
# These may well hold a scan, so one in a folder is an error and not a stray file.
UNREAD_FORMATS = {
    **dict.fromkeys((".tar", ".tar.gz", ".tgz", ".7z", ".rar", ".dcm.gz"), "packed, and not as zip. Unpack it"),
    **dict.fromkeys(
        (".par", ".mgz", ".mgh", ".mnc", ".mnc.gz", ".gipl", ".gipl.gz", ".mif", ".mif.gz", ".vti"),
        "in an image format that is not read. Convert it to NIfTI",
    ),
}
MASK_WORDS = "segmentation|seg|gt|mask|labels?"
MAP_ENDINGS = ("_probability", "_certainty")
# File systems allow 255 bytes; the rest is for the suffixes that outputs get.
MAX_NAME_BYTES = 200
NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(?= *(\.|$))', re.IGNORECASE)


def suffix(name: str, known: tuple[str, ...] = RASTER_SUFFIXES + DICOM_SUFFIXES) -> str:
    """The known suffix that the name ends in, in lower case, or an empty string."""
    return next((ending for ending in known if name.lower().endswith(ending)), "")


def stem(name: str) -> str:
    """The name without its format's extensions, as valid text."""
    return as_file_name(printable(name[: len(name) - len(suffix(name))]))


def as_file_name(name: str) -> str:
    """On Windows, what a file's name cannot have there is written as in a URL: a:b is a%3Ab, and NUL is NU%4C."""
    return NOT_ON_WINDOWS.sub(lambda found: f"{found[0][:-1]}%{ord(found[0][-1]):02X}", name) if IS_WINDOWS else name


def case_name(file_name: str) -> str:
    """The name without extensions or a layout's suffix."""
    return re.sub(f"(?<=.)(_0000|[_-]({MASK_WORDS}))$", "", stem(file_name), flags=re.IGNORECASE)


def numbered_file(file: Location, index: int) -> Location:
    """The file of another channel, beside one named as NAME_0000.nii.gz."""
    return file.parent / re.sub(r"_\d{4}(?=[.\w]*$)(?=\.)", f"_{index:04d}", file.name)


def is_raster(location: Location) -> bool:
    """Whether it is named as an image file that is not DICOM. Some scanners name their DICOM files .img."""
    ending = suffix(location.name, RASTER_SUFFIXES)
    return bool(pair_partners(location) if ending == ".img" else ending)


def pair_partners(location: Location) -> list[Location]:
    """The .img files that lie beside a .hdr file, or the other way round."""
    ending = suffix(location.name, PAIR_SUFFIXES)
    base, own = location.name[: -len(ending)], location.name[-len(ending) :]
    others = [other.upper() if own.isupper() else other for other in PAIR_SUFFIXES if other[:4] != ending[:4]]
    return [file for other in others if (file := location.parent / (base + other)).exists()]


def is_picture(location: Location) -> bool:
    """Whether it is named as a PNG, TIFF, JPEG or BMP."""
    return bool(suffix(location.name, PICTURE_SUFFIXES))


def is_named_as_mask(location: Location) -> bool:
    """Whether the name is like Case00_segmentation.mhd, mask.nii.gz or a.seg.nrrd."""
    ends_in_word = re.search(f"(^|[_-])({MASK_WORDS})$", stem(location.name), re.IGNORECASE)
    return bool(ends_in_word) or suffix(location.name) == ".seg.nrrd"


def is_named_as_map(location: Location) -> bool:
    """Whether it is named as a probability or certainty map of ours."""
    return stem(location.name).endswith(MAP_ENDINGS)


def relative_path(location: Location, folder: Location) -> str:
    """The path from a folder to a location within it, as valid text."""
    # Files on two drives or stores have no folder in common.
    below = location.path[len(folder.path) :] if is_within(location, folder) else location.path.replace(":", "", 1)
    return printable(below.lstrip("/"))


def common_folder(files: Iterable[Location]) -> Location:
    """The deepest folder that holds all the files."""
    first, *others = sorted({file.parent for file in files})
    while first != first.parent and not all(is_within(other, first) for other in others):
        first = first.parent
    return first


def is_within(location: Location, folder: Location) -> bool:
    """Whether the location is the folder, or lies below it."""
    return f"{location.path}/".startswith(f"{folder.path.rstrip('/')}/")


def visible_files(folder: Location) -> list[Location]:
    """Every file below a folder, without the hidden ones that macOS and archives leave (`._scan.nii.gz`).

    A .hdr/.img pair is listed by its .hdr.
    """
    try:
        files = [file for file in folder.files() if "/." not in "/" + relative_path(file, folder)]
        return [file for file in files if not (suffix(file.name).startswith(".img") and pair_partners(file))]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error}. Check its permissions.") from error


def is_safe_name(name: str) -> bool:
    """Whether it can be a file's name, inside the folder that it is meant for."""
    return bool(re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name)) and len(name.encode()) <= MAX_NAME_BYTES


def collision_key(name: str) -> str:
    """Equal for names that are one file on macOS."""
    return unicodedata.normalize("NFC", name).casefold()
