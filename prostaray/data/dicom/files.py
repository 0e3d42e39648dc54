"""One DICOM file: its header, where its frames lie, and their pixels."""

import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.pixels import pixel_array

from prostaray.data.itk import orthonormal
from prostaray.data.limits import check_voxel_count
from prostaray.data.storage import Location
from prostaray.errors import InputError
from prostaray.geometry.image import Grid

# pydicom parses lazily and has no error type of its own for damage.
DAMAGE = (
    *(InvalidDicomError, BytesLengthException, struct.error, zlib.error),
    *(ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError),
)
# Common in archives, and decoded by pydicom only through a GPL plug-in.
GDCM_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
PIXEL_DESCRIPTION = (
    *("SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
)


@dataclass(frozen=True, eq=False)
class Instance:
    location: Location
    header: Dataset

    @property
    def frame_count(self) -> int:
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
        dataset = read_dataset(self.location)
        syntax = dataset.file_meta.TransferSyntaxUID
        if syntax not in GDCM_SYNTAXES and (syntax in uid.MPEGTransferSyntaxes or syntax.is_private):
            raise InputError(
                f"{self.location} is compressed as {syntax.name}, which is not read. Export it uncompressed."
            )
        return (_decode_with_gdcm(dataset) if syntax in GDCM_SYNTAXES else pixel_array(dataset)).reshape(*shape, -1)


@contextmanager
def parsing(source: object) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        # pydicom's own text may quote the header.
        raise InputError(
            f"Cannot read {source}: it is damaged, cut short or incomplete DICOM. Export it again."
        ) from error


def is_dicom(location: Location) -> bool:
    if location.name.lower().endswith((".dcm", ".ima")):
        return True
    with location.reading() as path, path.open("rb") as stream:
        start = stream.read(132)
    # Some archives leave out the preamble, and start at a low element of group 0008.
    return start[128:] == b"DICM" or (start[:2] == b"\x08\x00" and start[3:4] == b"\x00")


def read_instance(location: Location) -> Instance:
    with parsing(location):
        return Instance(location, read_dataset(location, stop_before_pixels=True))


def read_dataset(location: Location, stop_before_pixels: bool = False) -> Dataset:
    with location.reading() as path:
        dataset = pydicom.dcmread(path, force=True, stop_before_pixels=stop_before_pixels)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return dataset


def _decode_with_gdcm(dataset: Dataset) -> np.ndarray:
    # GDCM would rescale and invert as the header says. Given the pixels alone, it returns what is stored.
    bare = Dataset({dataset[keyword].tag: dataset[keyword] for keyword in PIXEL_DESCRIPTION if keyword in dataset})
    if bare.SamplesPerPixel == 1:
        bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID, bare.SOPInstanceUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, uid.generate_uid()
    bare.ensure_file_meta()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pixels.dcm")
        bare.save_as(path, enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
