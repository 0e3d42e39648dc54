"""NRRD and MetaImage. ITK decodes them; their text headers are also read here, for what ITK passes over."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import SimpleITK as sitk

from prostaray.data.formats.images.itk import ITK_FILE_LOCK, TOLERANT_ITK, grid_of, itk_reason, raster_of
from prostaray.data.formats.images.itk_paths import itk_folder, suits_itk
from prostaray.data.formats.images.rasters import CHUNK_BYTES, Raster, damaged
from prostaray.data.names import suffix
from prostaray.errors import InputError
from prostaray.storage.location import Location

MAX_HEADER_BYTES = 1 << 22
UNITS_MM = {"": 1.0, "?": 1.0, "mm": 1.0, "cm": 10.0, "m": 1e3, "um": 1e-3, "µm": 1e-3} | {
    prefix + word: factor
    for prefix, factor in {"": 1e3, "centi": 10.0, "milli": 1.0, "micro": 1e-3}.items()
    for word in ("metre", "metres", "meter", "meters")
}
GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


@dataclass(frozen=True)
class _Header:
    kind: str
    text: bytes
    data_file: str  # empty if the voxels follow the header
    is_compressed: bool
    stated: list[bool]  # whether it gives the spacing along x, y and z
    units: list[str]
    is_colour: bool = False
    skipped_lines: int = 0
    mended: bytes = b""  # with placeholders for the spacings that are left out, which ITK would refuse

    @property
    def has_one_data_file(self) -> bool:
        return bool(self.data_file) and not re.match(r"LIST\b|\S*%\d*d\S*(\s|$)", self.data_file)


def read_nrrd_or_meta(location: Location) -> Raster:
    """Reads the file, in millimetres whatever its own unit, and refuses it if its checksum fails."""
    source = str(location)
    with location.open() as stream:
        start = stream.read(MAX_HEADER_BYTES)
    if not start:
        raise damaged(source, "it is empty")
    header = (_meta_header if suffix(location.name) in (".mha", ".mhd") else _nrrd_header)(start, source)
    data = location.parent / header.data_file if header.has_one_data_file else location
    if not data.exists():
        raise InputError(f"{location} keeps its voxels in {data}, which is missing. Copy both files.")
    stated = [*header.stated, False, False, False]
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if header.kind == "NRRD" else "MetaImageIO")
    with _for_itk(location, header, data) as path, TOLERANT_ITK:
        try:
            reader.SetFileName(path)
            with ITK_FILE_LOCK:
                reader.ReadImageInformation()
            grid = grid_of(reader, source, _unit_mm(header, source), step_stated=stated[2])
            if header.is_compressed and (header.has_one_data_file or not header.data_file):
                _check_compressed(data, 0 if header.data_file else len(header.text), header.skipped_lines)
        except RuntimeError as error:
            reason = itk_reason(error) if header.kind == "NRRD" else "a field of its header is missing or incomplete"
            raise InputError(f"Cannot read {source} as {header.kind}: {reason}. Save it again.") from error
        try:
            with ITK_FILE_LOCK:
                image = reader.Execute()
            raster = raster_of(image, grid, source, header.is_colour)
        except RuntimeError as error:
            raise damaged(source, "it holds fewer voxels than its header says") from error
    return replace(raster, pixel_size_known=all(stated[:2]))


def _nrrd_header(start: bytes, source: str) -> _Header:
    if not start.startswith(b"NRRD"):
        raise InputError(f"Cannot read {source}: it does not start as NRRD does. Give it its own format's extension.")
    text = start[: end.end()] if (end := re.search(rb"\n\r?\n", start)) else start
    lines = re.findall(r"^([A-Za-z ]+): (.*?)\s*$", os.fsdecode(text), re.MULTILINE)
    fields = {name.lower().replace(" ", ""): value for name, value in lines}
    encoding, kinds = fields.get("encoding", "").lower(), fields.get("kinds", "").lower().split()
    if encoding.startswith("bz"):
        raise InputError(f"{source} is compressed by bzip2, which is not read. Save it with gzip, or uncompressed.")
    if directions := fields.get("spacedirections"):
        stated = [True] * directions.count("(")
    else:
        steps = fields.get("spacings", "").split()
        in_space = [kind in ("domain", "space", "???", "none") for kind in kinds or ["domain"] * len(steps)]
        stated = [_is_length(step) for step, spatial in zip(steps, in_space, strict=False) if spatial]
    units = re.findall(r'"([^"]*)"', fields.get("spaceunits") or fields.get("units", ""))
    return _Header(
        "NRRD",
        text,
        fields.get("datafile", ""),
        encoding.startswith("gz"),
        stated,
        units if "spaceunits" in fields else [unit for unit in units if unit],
        is_colour=any(kind.endswith("-color") for kind in kinds),
        skipped_lines=int(skip) if (skip := fields.get("lineskip", "")).isdecimal() else 0,
    )


def _meta_header(start: bytes, source: str) -> _Header:
    end = re.search(rb"^\s*ElementDataFile\s*[=:].*\n?", start, re.MULTILINE)
    if not end:
        raise InputError(
            f"Cannot read {source}: it has no whole MetaImage header. Check its extension, or copy it again."
        )
    fields = dict(re.findall(r"^\s*(\w+)\s*[=:] *(.*?)\s*$", os.fsdecode(start[: end.end()]), re.MULTILINE))
    steps = (fields.get("ElementSpacing") or fields.get("ElementSize", "")).split()
    stated, text = list(map(_is_length, steps)), start[: end.end()]
    rank = int(fields["NDims"]) if fields.get("NDims", "").isdecimal() else len(steps)
    whole = " ".join(
        [step if known else "1" for step, known in zip(steps, stated, strict=True)] + ["1"] * (rank - len(steps))
    )
    return _Header(
        "MetaImage",
        text,
        "" if fields["ElementDataFile"].lower() == "local" else fields["ElementDataFile"],
        fields.get("CompressedData", "").lower()[:1] in ("t", "1"),
        stated,
        [fields.get("DistanceUnits", "")] * 3,
        mended=re.sub(rb"(?m)^(Element(Spacing|Size)).*", rb"\1 = " + whole.encode(), text)
        if steps and sum(stated) < rank
        else b"",
    )


def _is_length(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.]*[1-9][\d.]*(e[-+]?\d+)?", text, re.IGNORECASE))


def _unit_mm(header: _Header, source: str) -> float:
    factors = {UNITS_MM.get(unit.lower()) for unit in header.units[:3]} or {1}
    if len(factors) > 1 or (factor := factors.pop()) is None:
        raise InputError(f"{source} gives its geometry in {', '.join(header.units[:3])}. Save it in millimetres.")
    return factor


def _check_compressed(file: Location, start: int, skipped_lines: int) -> None:
    """ITK stops at the last voxel, before the checksum, and ignores some of zlib's errors."""
    with file.open() as stream:
        stream.seek(start)
        for _ in range(skipped_lines):
            stream.readline()
        inflater, pending = zlib.decompressobj(GZIP_OR_ZLIB), b""
        try:
            while pending := pending or stream.read(CHUNK_BYTES):
                if inflater.eof:
                    if not pending.startswith(b"\x1f\x8b"):  # gzip may come in several members
                        break
                    inflater = zlib.decompressobj(GZIP_OR_ZLIB)
                inflater.decompress(pending, CHUNK_BYTES)
                pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            inflater.flush()
        except zlib.error as error:
            raise damaged(file, error) from error
    if not inflater.eof:
        raise damaged(file, "it ends before its last voxel")


@contextmanager
def _for_itk(location: Location, header: _Header, data: Location) -> Iterator[str]:
    """A path that ITK can open: local, plainly named, and of a header that it accepts."""
    if location.is_local and suits_itk(location.path + data.path) and not header.mended:
        yield location.path
        return
    with itk_folder() as folder:
        copy, content = Path(folder, f"image{suffix(location.name)}"), location.read_bytes()
        content = (header.mended or header.text) + content[len(header.text) :]
        if header.has_one_data_file:
            Path(folder, "voxels").write_bytes(data.read_bytes())
            content = b"voxels".join(content.rsplit(os.fsencode(header.data_file), 1))
        copy.write_bytes(content)
        yield str(copy)
