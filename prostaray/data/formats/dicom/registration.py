"""Frames of reference, and the DICOM Spatial Registration that relates them."""

from functools import reduce

import numpy as np
from pydicom import Dataset

from prostaray.data.formats.dicom.files import is_dicom, parsing, read_dataset
from prostaray.data.formats.dicom.series import Series
from prostaray.errors import InputError
from prostaray.storage.location import Location

CURE = "Give --transform a DICOM registration or an ITK transform between the two."


def require_one_frame(scan: Series | None, onto: Series | None) -> None:
    """Refuses two scans unless their headers say that their coordinates are the same."""
    if not (scan and onto):
        raise InputError(f"Only DICOM says whether two scans share a frame of reference. {CURE}")
    if not _frame(scan) or _frame(scan) != _frame(onto):
        raise InputError(f"{onto.folder} is in another frame of reference than {scan.folder}. {CURE}")
    if are_of_two_patients(scan, onto):
        raise InputError(
            f"{scan.folder} and {onto.folder} have different Patient IDs. If they are of one patient: {CURE}"
        )


def are_of_two_patients(scan: Series | None, onto: Series | None) -> bool:
    """Whether both state a Patient ID, and these differ."""
    return len({one.patient for one in (scan, onto) if one and one.patient != one.study_uid}) > 1


def matrix_between(file: Location, scan: Series | None, onto: Series | None) -> np.ndarray:
    """The 4 x 4 matrix from points of `onto` to points of `scan`, whichever of them the registration is stated in."""
    if file.is_folder() or not is_dicom(file):
        raise InputError(f"{file} is neither a DICOM file nor named as an ITK transform (.tfm, .h5, .mat). {CURE}")
    with parsing(file):
        dataset = read_dataset(file)
        if "RegistrationSequence" not in dataset:
            kind = "a deformable registration" if "DeformableRegistrationSequence" in dataset else "no registration"
            raise InputError(f"{file} is {kind}. Export a rigid one, or convert it to an ITK transform.")
        if not (scan and onto):
            raise InputError(f"{file} relates DICOM series. Give --scan and --onto as DICOM, or an ITK transform.")
        own, other = (_to_registered_frame(dataset, series, file) for series in (scan, onto))
        return np.linalg.solve(own, other)


def _frame(series: Series) -> str:
    with parsing(series.folder):
        return str(series.header.get("FrameOfReferenceUID") or "")


def _to_registered_frame(registration: Dataset, series: Series, file: Location) -> np.ndarray:
    """Each item's matrices take its own frame's points into the registration's frame, the first matrix first."""
    every = registration.RegistrationSequence
    items = [
        item
        for item in every
        if series.instance_uids & {image.ReferencedSOPInstanceUID for image in item.get("ReferencedImageSequence", [])}
    ] or [item for item in every if item.get("FrameOfReferenceUID") == _frame(series)]
    if not items and registration.get("FrameOfReferenceUID") == _frame(series):
        return np.eye(4)
    if len(items) != 1:
        raise InputError(
            f"{file} has {len(items) or 'no'} registrations of {series.folder} ({series.label}). "
            "Give the registration that was made for these two series."
        )
    steps = items[0].MatrixRegistrationSequence[0].MatrixSequence
    matrix = reduce(
        np.matmul, [np.array(step.FrameOfReferenceTransformationMatrix, float).reshape(4, 4) for step in steps][::-1]
    )
    if not (np.allclose(matrix[3], (0, 0, 0, 1)) and 0.1 < np.linalg.det(matrix) < 10):
        raise InputError(f"{file} holds a matrix that is no registration of two scans. Export it again.")
    return matrix
