"""NIfTI-1, NIfTI-2 and .hdr/.img pairs.

ITK is given a plain, checked copy in a folder of its own. On the file itself it would take the voxels from any
`scan.nii` beside `scan.nii.gz`, fill a cut-off file with zeros and ignore gzip's checksum.
"""

import gzip
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

import numpy as np
import SimpleITK as sitk

from prostaray.data import names
from prostaray.data.formats.images.itk import (
    ITK_FILE_LOCK,
    TOLERANT_ITK,
    grid_of,
    header_of,
    itk_reason,
    raster_of,
    sform_steps,
)
from prostaray.data.formats.images.itk_paths import itk_folder
from prostaray.data.formats.images.limits import sizes
from prostaray.data.formats.images.rasters import CHUNK_BYTES, SPACING_RTOL, Raster, damaged
from prostaray.errors import InputError
from prostaray.storage.location import Location

HEADER_BYTES, NIFTI2_HEADER_BYTES, FIRST_VOXEL = 348, 540, 352
# Fields of the NIfTI-1 header: their offsets, and their layouts for `struct`.
DIM, PIXDIM, VOX_OFFSET, MAGIC = (40, "8h"), (76, "4f"), (108, "f"), (344, "4s")
FORMS = (252, "2h18f")  # the codes of the qform and the sform, then their numbers
METRES, COLOUR_TYPES = 1, ("128", "2304")


def read_nifti(location: Location) -> Raster:
    """Reads the voxels and geometry of exactly this file, or of this pair."""
    source, (header_file, voxel_file) = str(location), _files(location)
    with _decompressed(header_file) as stream:
        header, order = _nifti1_header(stream.read(NIFTI2_HEADER_BYTES), source)
    start = int(max(_get(header, order, VOX_OFFSET)[0], FIRST_VOXEL if voxel_file == header_file else 0))
    pixdim, forms = _get(header, order, PIXDIM), _get(header, order, FORMS)
    _put(header, order, VOX_OFFSET, FIRST_VOXEL)
    _put(header, order, MAGIC, b"n+1")
    with itk_folder() as folder, TOLERANT_ITK:
        copy = Path(folder, "image.nii")
        copy.write_bytes(header.ljust(FIRST_VOXEL, b"\0"))
        reader = sitk.ImageFileReader()
        reader.SetImageIO("NiftiImageIO")
        reader.SetFileName(str(copy))
        try:
            with ITK_FILE_LOCK:
                reader.ReadImageInformation()
            fields = header_of(reader)
            # ITK takes 1 for a spacing of 0. An sform states the spacing by itself.
            stated = [bool(forms[1]) or 0 < abs(step) < math.inf for step in pixdim[1:]]
            grid = grid_of(reader, source, step_stated=stated[2])
            _check_spacing(reader, fields, source)
            rank, *lengths = _get(header, order, DIM)
            _append_voxels(voxel_file, start, math.prod(lengths[:rank]) * int(fields["bitpix"]) // 8, copy)
            with ITK_FILE_LOCK:
                image = reader.Execute()
            raster = raster_of(image, grid, source, is_colour=fields["datatype"] in COLOUR_TYPES)
        except RuntimeError as error:
            _append_voxels(header_file, 0, 0, copy)  # a failed checksum would be the real cause
            reason = itk_reason(error).replace(str(copy), "it")
            raise InputError(f"Cannot read {source} as NIfTI: {reason}. Save it again, or as NRRD.") from error
    grid = replace(grid, nifti_placement=(*pixdim, *forms))
    return replace(raster, grid=grid, pixel_size_known=all(stated[:2]))


def copy_placement(path: Path, placement: tuple[float, ...]) -> None:
    """Gives a NIfTI that ITK wrote its scan's own qform and sform. Programs differ in which of the two they use."""
    is_compressed = path.suffix == ".gz"
    content = bytearray(gzip.decompress(path.read_bytes()) if is_compressed else path.read_bytes())
    _put(content, "=", PIXDIM, *placement[:4])
    _put(content, "=", FORMS, *map(int, placement[4:6]), *placement[6:])
    path.write_bytes(gzip.compress(content, 6, mtime=0) if is_compressed else content)


def _files(location: Location) -> tuple[Location, Location]:
    """Where the header is, and where the voxels are."""
    if not names.suffix(location.name, names.PAIR_SUFFIXES):
        return location, location
    partners = names.pair_partners(location)
    if len(partners) != 1:
        found = f"both {' and '.join(map(str, partners))} lie" if partners else "its .img file does not lie"
        raise InputError(f"{location} is half of a .hdr/.img pair, and {found} beside it. Keep one of each together.")
    return (location, partners[0]) if ".hdr" in names.suffix(location.name) else (partners[0], location)


@contextmanager
def _decompressed(file: Location) -> Iterator[IO[bytes]]:
    """The file's content, whatever its name says of compression."""
    try:
        with file.open() as stream:
            is_gzip = stream.read(3) == b"\x1f\x8b\x08"
            stream.seek(0)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzip else stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise damaged(file, error) from error


def _nifti1_header(start: bytes, source: str) -> tuple[bytearray, str]:
    """The header in NIfTI-1's layout, and its byte order."""
    for order, size in ((order, size) for order in "<>" for size in (HEADER_BYTES, NIFTI2_HEADER_BYTES)):
        if start[:4] != struct.pack(f"{order}i", size):
            continue
        if len(start) < size:
            raise damaged(source, "it ends inside its header")
        if size == NIFTI2_HEADER_BYTES:
            return _from_nifti2(start, order, source), order
        header = bytearray(start[:size])
        if _get(header, order, MAGIC)[0] not in (b"n+1\0", b"ni1\0"):
            _put(header, order, FORMS, *[0] * 20)  # Analyze 7.5 keeps other things there, and has no orientation
        return header, order
    if not start:
        raise damaged(source, "it is empty")
    raise InputError(f"Cannot read {source}: it does not start as NIfTI does. Give it its own format's extension.")


def _from_nifti2(start: bytes, order: str, source: str) -> bytearray:
    import nibabel

    try:
        header = nibabel.Nifti1Header.from_header(nibabel.Nifti2Header(start, check=False), check=False)
    except nibabel.spatialimages.HeaderDataError as error:
        raise InputError(f"Cannot read {source} as NIfTI-2: {error}. Save it as NIfTI-1 or NRRD.") from error
    header["sizeof_hdr"] = HEADER_BYTES
    return bytearray(header.as_byteswapped(order).binaryblock)


def _append_voxels(file: Location, start: int, size: int, copy: Path) -> None:
    with _decompressed(file) as stream, copy.open("ab") as target:
        stream.seek(start)
        # To the very end, where gzip keeps its checksum.
        while chunk := stream.read(CHUNK_BYTES):
            size -= target.write(chunk[:size])
    if size:
        raise damaged(file, "it ends before its last voxel")


def _check_spacing(reader: sitk.ImageFileReader, fields: dict[str, str], source: str) -> None:
    if int(fields["xyzt_units"]) & 7 == METRES:
        raise InputError(f"{source} gives its spacing in metres. Save it with its geometry in millimetres.")
    if fields["sform_code"] != "0":
        axes = [axis for axis, length in enumerate(reader.GetSize()[:3]) if length > 1]
        pixdim_mm, sform_mm = np.abs(reader.GetSpacing())[axes], np.linalg.norm(sform_steps(fields), axis=0)[axes]
        if not np.allclose(pixdim_mm, sform_mm, rtol=SPACING_RTOL, atol=0.005):
            raise InputError(
                f"{source} states two spacings: {sizes(pixdim_mm)} mm in pixdim and {sizes(sform_mm)} mm in its sform. "
                "Save it again with the right one in both."
            )


def _get(header: bytearray, order: str, field: tuple[int, str]) -> tuple:
    return struct.unpack_from(order + field[1], header, field[0])


def _put(header: bytearray, order: str, field: tuple[int, str], *values: object) -> None:
    struct.pack_into(order + field[1], header, field[0], *values)
