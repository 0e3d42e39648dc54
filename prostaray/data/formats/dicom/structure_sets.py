"""Write masks as an RT Structure Set that refers to their series: a new one, or a copy of the clinic's."""

from collections.abc import Mapping
from datetime import datetime

from pydicom import Dataset, uid

from prostaray import __version__
from prostaray.data.cases import Author
from prostaray.data.formats.dicom.codes import interpreted_type
from prostaray.data.formats.dicom.files import parsing, read_dataset
from prostaray.data.formats.dicom.labels import PRODUCT, is_segmentation, open_label_set
from prostaray.data.formats.dicom.series import Series
from prostaray.data.formats.dicom.volumes import Frame
from prostaray.data.formats.dicom.writing import (
    ALGORITHMS,
    DESCRIPTION,
    MAX_NAME_LETTERS,
    SERIES_NUMBER,
    UTF_8,
    frame_reference,
    instance_reference,
    item_of,
    patient_and_study,
    source_frames,
)
from prostaray.data.structures import Style
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.geometry.tracing import trace_contours
from prostaray.storage.location import Location

DETACHED_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
# What vouched for the earlier file says nothing of the copy.
APPROVAL = ("ReviewDate", "ReviewTime", "ReviewerName", "DigitalSignaturesSequence", "MACParametersSequence")


def write_rtstruct(
    masks: Mapping[Style, Image],
    series: Series,
    destination: Location,
    drawn_by: Author = "model",
    add_to: Location | None = None,
) -> None:
    """Writes an unapproved ROI for each mask, after those of the file `add_to`."""
    with parsing(series.folder):
        frames, _ = source_frames(series, "An RTSTRUCT")
        dataset = _copy_of(add_to, series, masks) if add_to else _new(series, frames)
    with parsing(add_to or series.folder):
        now = datetime.now()
        dataset.SOPInstanceUID, dataset.SeriesInstanceUID = (uid.generate_uid(prefix=None) for _ in range(2))
        dataset.StructureSetDate, dataset.StructureSetTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
        dataset.ApprovalStatus = "UNAPPROVED"
        rois, outlines, observations = (
            dataset.setdefault(f"{name}Sequence", []).value
            for name in ("StructureSetROI", "ROIContour", "RTROIObservations")
        )
        taken = [*(roi.ROINumber for roi in rois), *(one.ObservationNumber for one in observations)]
        for number, (style, mask) in enumerate(masks.items(), max(map(int, taken), default=0) + 1):
            rois.append(
                item_of(
                    ROINumber=number,
                    ReferencedFrameOfReferenceUID=series.header.FrameOfReferenceUID,
                    ROIName=style.name[:MAX_NAME_LETTERS],
                    ROIGenerationAlgorithm=ALGORITHMS[drawn_by],
                )
            )
            outlines.append(_outline(number, style.colour_at(len(rois) - 1), mask, frames))
            observations.append(
                item_of(
                    ObservationNumber=number,
                    ReferencedROINumber=number,
                    RTROIInterpretedType=interpreted_type(style),
                    ROIInterpreter="",
                )
            )
        with destination.writing() as path:
            dataset.save_as(path, enforce_file_format=True)


def _new(series: Series, frames: list[Frame]) -> Dataset:
    frame_of_reference = series.header.FrameOfReferenceUID
    study = item_of(
        ReferencedSOPClassUID=DETACHED_STUDY_CLASS,
        ReferencedSOPInstanceUID=series.study_uid,
        RTReferencedSeriesSequence=[
            item_of(SeriesInstanceUID=series.uid, ContourImageSequence=list(map(frame_reference, frames)))
        ],
    )
    dataset = item_of(
        **patient_and_study(series),
        SOPClassUID=uid.RTStructureSetStorage,
        StudyInstanceUID=series.study_uid,
        FrameOfReferenceUID=frame_of_reference,
        Modality="RTSTRUCT",
        SeriesNumber=SERIES_NUMBER,
        SeriesDescription=DESCRIPTION,
        InstanceNumber=1,
        OperatorsName="",
        Manufacturer=PRODUCT,
        SoftwareVersions=__version__,
        StructureSetLabel=PRODUCT,
        ReferencedFrameOfReferenceSequence=[
            item_of(FrameOfReferenceUID=frame_of_reference, RTReferencedStudySequence=[study])
        ],
    )
    dataset.ensure_file_meta()
    # Explicit VR caps a contour at 64 kB, and planning systems all read this one.
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


def _copy_of(file: Location, series: Series, masks: Mapping[Style, Image]) -> Dataset:
    labels = open_label_set(file, series)
    if is_segmentation(labels):
        raise InputError(f"{labels.location} is a SEG. Give --add-to an RTSTRUCT.")
    with parsing(labels.location):
        dataset = read_dataset(labels.location)
        taken = {str(roi.get("ROIName", "")).strip().casefold() for roi in dataset.get("StructureSetROISequence", [])}
        if same := [style.name for style in masks if style.name.casefold() in taken]:
            raise InputError(f"{labels.location} has a structure {same[0]} already. Give ours another --name.")
        if not all(style.name.isascii() for style in masks):
            dataset.decode()
            dataset.SpecificCharacterSet = UTF_8
        dataset.PredecessorStructureSetSequence = [instance_reference(labels)]
        for keyword in APPROVAL:
            dataset.pop(keyword, None)
        return dataset


def _outline(number: int, colour: tuple[int, int, int], mask: Image, frames: list[Frame]) -> Dataset:
    outline = item_of(ReferencedROINumber=number, ROIDisplayColor=list(colour))
    contours = [
        item_of(
            ContourImageSequence=[frame_reference(frames[index])],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points_mm),
            ContourData=[f"{value:.4f}" for value in points_mm.ravel()],
        )
        for index, points_mm in trace_contours(mask, keyholes=True)
    ]
    if contours:
        outline.ContourSequence = contours
    return outline
