"""One DICOM file: its header, where its frames lie, and their pixels."""

import io
import re
import struct
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, config, uid
from pydicom.datadict import tag_for_keyword
from pydicom.encaps import generate_frames
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_partial
from pydicom.pixels import pixel_array
from pydicom.pixels.decoders.rle import _rle_decode_segment

from prostaray.data.formats.images.itk import ITK_FILE_LOCK, TOLERANT_ITK, orthonormal
from prostaray.data.formats.images.itk_paths import itk_folder
from prostaray.data.formats.images.limits import check_voxel_count
from prostaray.data.formats.images.rasters import damaged
from prostaray.errors import InputError
from prostaray.geometry.image import Grid
from prostaray.library_settings import SharedContext
from prostaray.storage.location import HEADER_BYTES, Location

DAMAGE = (InvalidDicomError, BytesLengthException, struct.error, zlib.error, zipfile.BadZipFile, EOFError)
# pydicom parses lazily, and raises these for a value that is missing or of the wrong kind.
INVALID = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
NAMED_AS_DICOM = (".dcm", ".ima")
ORIENTATION, AFTER_SIZE, PIXELS = 0x00200037, 0x00290000, 0x7FE00000  # tags
DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
RLE_HEADER_BYTES = 64
# Common in archives, and decoded by pydicom only through a GPL plug-in.
GDCM_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
PIXEL_DESCRIPTION = (
    *("SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
)


@dataclass(frozen=True, eq=False)
class Instance:
    """A DICOM file and its header."""

    location: Location
    header: Dataset
    is_whole: bool = False  # if so, the header has the pixels too

    @property
    def frame_count(self) -> int:
        """How many pictures the file holds."""
        return int(self.header.get("NumberOfFrames") or 1)

    def value(self, keyword: str, macro: str, frame: int = 0) -> Any:
        """An attribute of a frame, from the functional groups of an enhanced file or the top of a classic one."""
        per_frame = self.header.get("PerFrameFunctionalGroupsSequence")
        groups = [per_frame[frame]] if per_frame else []
        for group in [*groups, *(self.header.get("SharedFunctionalGroupsSequence") or [])]:
            for item in group.get(macro) or []:
                if item.get(keyword) is not None:
                    return item.get(keyword)
        return self.header.get(keyword)

    def plane(self, frame: int = 0) -> Grid | None:
        """One frame as a grid of one slice, if the file places it in the patient."""
        position = self.value("ImagePositionPatient", "PlanePositionSequence", frame)
        orientation = self.value("ImageOrientationPatient", "PlaneOrientationSequence", frame)
        pixel_mm = self.value("PixelSpacing", "PixelMeasuresSequence", frame)
        if not (position and orientation and pixel_mm):
            return None
        along_row, along_column = np.array(orientation, float).reshape(2, 3)
        axes = np.column_stack([np.cross(along_row, along_column), along_column, along_row])
        return Grid(
            (1, int(self.header.Rows), int(self.header.Columns)),
            np.array([1, pixel_mm[0], pixel_mm[1]], float),
            np.array(position, float).reshape(3),
            orthonormal(axes, self.location),
            slice_step_known=False,
        )

    def pixels(self) -> np.ndarray:
        """Stored values as (frame, row, column, sample), with colours in RGB."""
        shape = (self.frame_count, int(self.header.Rows), int(self.header.Columns))
        check_voxel_count(shape, self.location)
        dataset = self.header if self.is_whole else read_dataset(self.location)
        syntax = dataset.file_meta.TransferSyntaxUID
        if "PixelData" not in dataset and "FloatPixelData" not in dataset:
            raise damaged(self.location, "it has no pixels")
        is_binary = dataset.BitsAllocated == 1
        if is_binary and syntax in (uid.RLELossless, DEFLATED_FRAMES):
            return _decode_binary_frames(dataset, shape)[..., None]
        if syntax not in GDCM_SYNTAXES and not _has_decoder(syntax):
            raise InputError(
                f"{self.location} is compressed as {syntax.name}, which is not read. Export it uncompressed."
            )
        try:
            decoded = _decode_with_gdcm(dataset) if syntax in GDCM_SYNTAXES else pixel_array(dataset)
        except (RuntimeError, ValueError) as error:
            if not syntax.is_compressed and "less than expected" in str(error):
                raise damaged(self.location, "it ends before its last pixel") from error
            raise InputError(
                f"Cannot decode the {dataset.BitsAllocated}-bit pixels of {self.location}, stored as {syntax.name}. "
                "Export it again, uncompressed."
            ) from error
        return decoded.reshape(*shape, -1)


@contextmanager
def _unvalidated() -> Iterator[None]:
    """pydicom and highdicom quote each value that they dislike in a warning, and those include names and dates."""
    with config.disable_value_validation(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom|highdicom|prostaray")
        yield


_UNVALIDATED = SharedContext(_unvalidated)


@contextmanager
def parsing(source: object) -> Iterator[None]:
    """Wraps all use of a header. Errors name the cause, but never quote the library, which may quote the header."""
    try:
        with _UNVALIDATED:
            yield
    except DAMAGE as error:
        raise damaged(source, "its DICOM elements do not add up") from error
    except OSError as error:
        if not error.strerror:  # pydicom's own, for a file that ends inside a sequence
            raise damaged(source, "its DICOM elements do not add up") from error
        raise InputError(f"Cannot read {source}: {error.strerror}. Check the file and its permissions.") from error
    except INVALID as error:
        words = re.sub(r"(?<=[a-z]) (?=[A-Z])", "", str(error))
        keyword = next(
            filter(tag_for_keyword, re.findall(r"(?:has no attribute|element: \(.{9}\)) '(\w+)'", words)), None
        )
        cause = f"it lacks the DICOM attribute {keyword}" if keyword else "a value in its header is not valid DICOM"
        raise InputError(f"Cannot read {source}: {cause}. Export it again.") from error


def is_dicom(location: Location) -> bool:
    """Whether the file is named as DICOM, or starts as DICOM does."""
    if location.name.lower().endswith(NAMED_AS_DICOM):
        return True
    with parsing(location), location.open(HEADER_BYTES) as stream:
        return _starts_as_dicom(stream)


def read_instance(location: Location, whole: bool = False) -> Instance | None:
    """Reads a file, or as much of its header as tells its series and its plane. None if it is no DICOM."""
    with parsing(location), io.BytesIO(location.read_bytes()) if whole else location.open(HEADER_BYTES) as stream:
        if not (location.name.lower().endswith(NAMED_AS_DICOM) or _starts_as_dicom(stream)):
            return None
        stream.seek(0)
        header = _parsed(stream, None if whole else _after_a_slices_size())
        if not whole and header.get("Modality") == "SEG":
            stream.seek(0)
            header = _parsed(stream, lambda tag, *_: tag >= PIXELS)
        return Instance(location, header, whole)


def read_dataset(location: Location) -> Dataset:
    """Reads a whole file."""
    return _parsed(io.BytesIO(location.read_bytes()), None)


def _starts_as_dicom(stream: IO[bytes]) -> bool:
    start = stream.read(132)
    # Some archives leave out the preamble, and start at a low element of group 0002 or 0008.
    return start[128:] == b"DICM" or (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00")


def _after_a_slices_size() -> Callable[..., bool]:
    """Scanners put up to 100 kB of their own after that. A file without one orientation is read up to its pixels."""
    end = PIXELS

    def is_past(tag: int, *_: object) -> bool:
        nonlocal end
        number = int(tag)  # pydicom's tags compare slowly
        end = AFTER_SIZE if number == ORIENTATION else end
        return number >= end

    return is_past


def _parsed(stream: Any, stop_when: Callable[..., bool] | None) -> Dataset:
    """Also a file without the preamble and the file header."""
    dataset = read_partial(stream, stop_when, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return dataset


def _has_decoder(syntax: uid.UID) -> bool:
    try:
        return pydicom.pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def _decode_binary_frames(dataset: Dataset, shape: tuple[int, int, int]) -> np.ndarray:
    """pydicom does not decompress 1-bit frames. Writers of RLE differ in whether they pack the bits first."""
    size, frames = shape[1] * shape[2], []
    for frame in generate_frames(dataset.PixelData, number_of_frames=shape[0]):
        if dataset.file_meta.TransferSyntaxUID == DEFLATED_FRAMES:
            values = np.frombuffer(zlib.decompressobj(-zlib.MAX_WBITS).decompress(frame, size), np.uint8)
        else:
            values = np.frombuffer(_rle_decode_segment(frame[RLE_HEADER_BYTES:]), np.uint8)
        frames.append((values if len(values) >= size else np.unpackbits(values, bitorder="little"))[:size])
    if [len(frame) for frame in frames] != [size] * shape[0]:
        raise EOFError
    return np.reshape(frames, shape)


def _decode_with_gdcm(dataset: Dataset) -> np.ndarray:
    # GDCM would rescale and invert as the header says. Given the pixels alone, it returns what is stored.
    bare = Dataset({dataset[keyword].tag: dataset[keyword] for keyword in PIXEL_DESCRIPTION if keyword in dataset})
    if bare.SamplesPerPixel == 1:
        bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID, bare.SOPInstanceUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, uid.generate_uid()
    bare.ensure_file_meta()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with itk_folder() as folder, TOLERANT_ITK:
        path = Path(folder, "pixels.dcm")
        bare.save_as(path, enforce_file_format=True)
        with ITK_FILE_LOCK:
            return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
