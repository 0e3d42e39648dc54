"""What an RT Structure Set and a Segmentation both take from the series that they refer to."""

import re
from typing import Any

from pydicom import Dataset

from prostaray.data.formats.dicom.files import Instance
from prostaray.data.formats.dicom.series import Series
from prostaray.data.formats.dicom.volumes import Frame, ordered_frames
from prostaray.errors import InputError
from prostaray.geometry.image import Grid

DESCRIPTION = "prostaray, research use only"
SERIES_NUMBER = 900
UTF_8 = "ISO_IR 192"
MAX_NAME_LETTERS = 64
ALGORITHMS = {"model": "AUTOMATIC", "corrected": "SEMIAUTOMATIC", "other": "MANUAL"}
DATE, TIME = r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?"
# Each must be there, if only empty. Anonymisers delete them, or put in placeholders that do not have these forms.
PATIENT_AND_STUDY = {
    **dict.fromkeys(("PatientName", "PatientID", "StudyID", "AccessionNumber", "ReferringPhysicianName"), ".*"),
    "PatientBirthDate": DATE,
    "StudyDate": DATE,
    "StudyTime": TIME,
    "PatientSex": "[MFO]",
    "PositionReferenceIndicator": ".*",
}
COPIED_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription")


def patient_and_study(series: Series) -> dict[str, str]:
    """The scan's own values, in UTF-8 whatever its character set."""
    values = {keyword: str(series.header.get(keyword) or "") for keyword in (*PATIENT_AND_STUDY, *COPIED_IF_PRESENT)}
    required = {key: values[key] if re.fullmatch(form, values[key]) else "" for key, form in PATIENT_AND_STUDY.items()}
    return {"SpecificCharacterSet": UTF_8} | required | {key: values[key] for key in COPIED_IF_PRESENT if values[key]}


def source_frames(series: Series, product: str) -> tuple[list[Frame], Grid]:
    """The series' frames in order, and their grid. A series that cannot be referred to is refused."""
    frames, grid = ordered_frames(series)
    if grid is None or not (series.header.get("FrameOfReferenceUID") and series.study_uid):
        raise InputError(
            f"{product} needs a scan with patient positions and a frame of reference, and {series.folder} lacks them. "
            "Choose --format nifti."
        )
    return frames, grid


def instance_reference(instance: Instance) -> Dataset:
    """An item that names a file."""
    header = instance.header
    return item_of(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)


def frame_reference(frame: Frame) -> Dataset:
    """An item that names a slice."""
    instance, index = frame
    item = instance_reference(instance)
    if instance.frame_count > 1:
        item.ReferencedFrameNumber = index + 1
    return item


def item_of(**attributes: Any) -> Dataset:
    """A data set of these attributes."""
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item
