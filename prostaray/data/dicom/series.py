"""Sort DICOM files into series, and choose the one to read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
from pydicom import Dataset

from prostaray.data.cases import Case
from prostaray.data.dicom.files import Instance, is_dicom, parsing, read_instance
from prostaray.data.names import common_folder, visible_files
from prostaray.data.storage import Location
from prostaray.errors import InputError

LABEL_MODALITIES = ("RTSTRUCT", "SEG")
# Prostate scans are tilted to the rectal wall, by up to about 40 degrees.
MIN_AXIAL_COSINE = np.sqrt(0.5)
T2_WORD = re.compile(r"t2(?!\d|d(?![a-z]))", re.IGNORECASE)
OTHER_WORD = re.compile(
    r"adc|dwi|diff|dce|dyn|locali[sz]er|scout|survey|t2.?(\*|star|map)|(?<![a-z])(t1|pd|loc|stir|spair|spir|fs)(?![a-v])",
    re.IGNORECASE,
)
OTHER_IMAGE_TYPES = {"ADC", "DIFFUSION", "TRACEW", "LOCALIZER", "PROJECTION IMAGE", "T2 MAP"}
T2_MIN_ECHO_MS = 60
T2_MIN_REPETITION_MS = 1000


@dataclass(frozen=True, eq=False)
class Series:
    """The files of one image. Only the first header is kept, since a folder may hold thousands of studies."""

    first: Instance
    files: list[Location] = field(default_factory=list)

    @property
    def header(self) -> Dataset:
        return self.first.header

    @property
    def modality(self) -> str:
        return str(self.header.get("Modality") or "OT")

    @property
    def description(self) -> str:
        return str(self.header.get("SeriesDescription") or self.header.get("ProtocolName") or "")

    @property
    def number(self) -> str:
        return str(self.header.get("SeriesNumber") or "").strip()

    @property
    def label(self) -> str:
        return f"series {self.number or 'without number'} '{self.description}'"

    @property
    def folder(self) -> Location:
        return common_folder(self.files)

    @property
    def is_image(self) -> bool:
        return "Rows" in self.header and self.modality not in (*LABEL_MODALITIES, "RTDOSE")

    @property
    def is_axial(self) -> bool:
        orientation = self.first.value("ImageOrientationPatient", "PlaneOrientationSequence")
        if not orientation or len(orientation) != 6:
            return False
        return bool(abs(np.cross(*np.array(orientation, float).reshape(2, 3))[2]) > MIN_AXIAL_COSINE)

    @property
    def is_t2(self) -> bool | None:
        """None where neither the description nor the timing is left to tell by."""
        if (
            self.modality != "MR"
            or OTHER_WORD.search(self.description)
            or OTHER_IMAGE_TYPES.intersection(self.header.get("ImageType") or [])
        ):
            return False
        if T2_WORD.search(self.description) or self.header.get("AcquisitionContrast") == "T2":
            return True
        echo_ms = self.first.value("EffectiveEchoTime", "MREchoSequence") or self.header.get("EchoTime")
        repetition_ms = self.first.value("RepetitionTime", "MRTimingAndRelatedParametersSequence")
        if not (echo_ms and repetition_ms):
            return None
        echo_planar = "EP" in (self.header.get("ScanningSequence") or "")
        return float(echo_ms) >= T2_MIN_ECHO_MS and float(repetition_ms) >= T2_MIN_REPETITION_MS and not echo_planar

    def matches(self, pattern: str) -> bool:
        if pattern.isdecimal():
            return self.number.isdecimal() and int(pattern) == int(self.number)
        return fnmatchcase(self.description.casefold(), f"*{pattern.casefold().replace('[', '[[]')}*")


def sort_into_series(files: Iterable[Location]) -> tuple[list[Series], list[Location]]:
    """The series, and the DICOM files too damaged to be placed in one. Other files are passed over."""
    found: dict[object, Series] = {}
    damaged = []
    for location in filter(is_dicom, files):
        try:
            with parsing(location):
                instance = read_instance(location)
                header = instance.header
                if "DirectoryRecordSequence" in header:
                    continue
                series_uid = header.SeriesInstanceUID
                if "Image Storage" in header.SOPClassUID.name and not header.get("Columns"):
                    raise EOFError
                # Each ultrasound picture or loop, and each set of labels, stands alone.
                is_loose = header.get("Modality") == "US" and "ImagePositionPatient" not in header
                alone = is_loose or header.get("Modality") in LABEL_MODALITIES
                found.setdefault(location if alone else series_uid, Series(instance)).files.append(location)
        except InputError:
            damaged.append(location)
    return list(found.values()), damaged


def series_of(case: Case) -> Series:
    is_folder = case.image.is_folder()
    found, damaged = sort_into_series(case.dicom_files or (visible_files(case.image) if is_folder else [case.image]))
    if not found and not damaged:
        raise InputError(
            f"{case.image} holds no DICOM. Name the image file itself."
            if is_folder
            else f"{case.image} is not an image. Give NIfTI, MetaImage, NRRD, DICOM, PNG, TIFF or JPEG."
        )
    if not found:
        raise _damage(damaged[0])
    series = choose_series(found, case.series, case.image)
    # It may be the first or last slice, which no gap would give away.
    if beside := [file for file in damaged if file.parent in {own.parent for own in series.files}]:
        raise _damage(beside[0])
    return series


def choose_series(found: list[Series], pattern: str | None, source: object) -> Series:
    images = [series for series in found if series.is_image]
    if not images:
        kinds = ", ".join(sorted({series.modality for series in found}))
        raise InputError(f"{source} holds no image, only {kinds}. Give the scan's own series.")
    if len({series.header.get("StudyInstanceUID") for series in images}) > 1 and pattern is None:
        raise InputError(f"{source} holds several studies. Give each study's folder its own row of the case table.")
    with parsing(source):
        if pattern is not None:
            exact = [series for series in images if series.description.casefold() == pattern.casefold()]
            chosen = exact or [series for series in images if series.matches(pattern)]
            wanted = f"series matching '{pattern}'"
        else:
            chosen = [series for series in images if series.is_t2 and series.is_axial]
            wanted = "axial T2 series"
            only = images[0]
            if len(images) == 1 and (only.modality != "MR" or (only.is_t2 is None and only.is_axial)):
                chosen = images
        if len(chosen) == 1:
            return chosen[0]
        listed = "; ".join(
            f"{series.label} ({series.modality}{', axial' * series.is_axial}, {len(series.files)} files)"
            for series in images
        )
    raise InputError(
        f"{source} holds {len(chosen) or 'no'} {wanted}. Choose one by description or number, with --series or "
        f"a `series` column: {listed}."
    )


def _damage(file: Location) -> InputError:
    return InputError(f"{file} is damaged or cut short, and may be a slice of the scan. Export it again, or remove it.")
