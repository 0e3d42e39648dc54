"""Named masks as an RT Structure Set or a DICOM Segmentation that refers to the series they were made from."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from prostaray import __version__
from prostaray.data.cases import Author
from prostaray.data.formats.dicom.codes import category_and_type, interpreted_type
from prostaray.data.formats.dicom.files import Instance, parsing
from prostaray.data.formats.dicom.labels import PRODUCT
from prostaray.data.formats.dicom.series import Series
from prostaray.data.formats.dicom.volumes import Frame, ordered_frames
from prostaray.data.structures import colour_of
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.tracing import trace_contours
from prostaray.storage.location import Location

DESCRIPTION = "prostaray, research use only"
SERIES_NUMBER = 900
DETACHED_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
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


def write_rtstruct(
    masks: Mapping[str, Image], series: Series, destination: Location, drawn_by: Author = "model"
) -> None:
    """Writes an unapproved ROI for each mask."""
    with parsing(series.folder):
        frames, _ = _source_frames(series, "An RTSTRUCT")
        frame_of_reference, now = series.header.FrameOfReferenceUID, datetime.now()
        study = _item(
            ReferencedSOPClassUID=DETACHED_STUDY_CLASS,
            ReferencedSOPInstanceUID=series.study_uid,
            RTReferencedSeriesSequence=[
                _item(SeriesInstanceUID=series.uid, ContourImageSequence=list(map(_reference, frames)))
            ],
        )
        dataset = _item(
            **_patient_and_study(series),
            SOPClassUID=uid.RTStructureSetStorage,
            SOPInstanceUID=uid.generate_uid(prefix=None),
            StudyInstanceUID=series.study_uid,
            FrameOfReferenceUID=frame_of_reference,
            Modality="RTSTRUCT",
            SeriesInstanceUID=uid.generate_uid(prefix=None),
            SeriesNumber=SERIES_NUMBER,
            SeriesDescription=DESCRIPTION,
            InstanceNumber=1,
            OperatorsName="",
            Manufacturer=PRODUCT,
            SoftwareVersions=__version__,
            StructureSetLabel=PRODUCT,
            StructureSetDate=f"{now:%Y%m%d}",
            StructureSetTime=f"{now:%H%M%S}",
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[
                _item(FrameOfReferenceUID=frame_of_reference, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[
                _item(
                    ROINumber=number,
                    ReferencedFrameOfReferenceUID=frame_of_reference,
                    ROIName=name[:MAX_NAME_LETTERS],
                    ROIGenerationAlgorithm=ALGORITHMS[drawn_by],
                )
                for number, name in enumerate(masks, 1)
            ],
            ROIContourSequence=[_outline(number, name, masks[name], frames) for number, name in enumerate(masks, 1)],
            RTROIObservationsSequence=[
                _item(
                    ObservationNumber=number,
                    ReferencedROINumber=number,
                    RTROIInterpretedType=interpreted_type(name),
                    ROIInterpreter="",
                )
                for number, name in enumerate(masks, 1)
            ],
        )
        dataset.ensure_file_meta()
        # Explicit VR caps a contour at 64 kB, and planning systems all read this one.
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        with destination.writing() as path:
            dataset.save_as(path, enforce_file_format=True)


def write_seg(masks: Mapping[str, Image], series: Series, destination: Location, drawn_by: Author = "model") -> None:
    """Writes a binary segment for each mask."""
    import highdicom
    from pydicom.sr.codedict import codes

    with parsing(series.folder):
        frames, grid = _source_frames(series, "A SEG")
        descriptions = [
            highdicom.seg.SegmentDescription(
                number,
                name[:MAX_NAME_LETTERS],
                *category_and_type(name),
                algorithm_type=ALGORITHMS[drawn_by],
                algorithm_identification=highdicom.AlgorithmIdentificationSequence(
                    PRODUCT, codes.DCM.ArtificialIntelligence, __version__
                ),
                display_color=highdicom.color.CIELabColor.from_rgb(*colour_of(name, number - 1)),
            )
            for number, name in enumerate(masks, 1)
        ]
        dataset = highdicom.seg.Segmentation(
            source_images=[_plain_slice(series, grid, index) for index in range(len(frames))],
            pixel_array=np.stack([mask.voxels for mask in masks.values()], -1),
            segmentation_type="BINARY",
            segment_descriptions=descriptions,
            series_instance_uid=uid.generate_uid(prefix=None),
            series_number=SERIES_NUMBER + 1,
            series_description=DESCRIPTION,
            sop_instance_uid=uid.generate_uid(prefix=None),
            instance_number=1,
            manufacturer=PRODUCT,
            manufacturer_model_name=PRODUCT,
            software_versions=__version__,
            device_serial_number="0",
            content_label="PROSTATE",
            omit_empty_frames=False,
        )
        dataset.update(_item(**_patient_and_study(series)))
        sources = [
            own.DerivationImageSequence[0].SourceImageSequence[0] for own in dataset.PerFrameFunctionalGroupsSequence
        ]
        for source in {id(source): source for source in sources}.values():  # a slice's segments share one item
            source.update(_reference(frames[int(source.ReferencedSOPInstanceUID.rpartition(".")[2])]))
        dataset.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [
            _instance_reference(instance) for instance in dict.fromkeys(instance for instance, _ in frames)
        ]
        with destination.writing() as path:
            dataset.save_as(path, enforce_file_format=True)


def _outline(number: int, name: str, mask: Image, frames: list[Frame]) -> Dataset:
    outline = _item(ReferencedROINumber=number, ROIDisplayColor=list(colour_of(name, number - 1)))
    contours = [
        _item(
            ContourImageSequence=[_reference(frames[index])],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points_mm),
            ContourData=[f"{value:.4f}" for value in points_mm.ravel()],
        )
        for index, points_mm in trace_contours(mask)
    ]
    if contours:
        outline.ContourSequence = contours
    return outline


def _plain_slice(series: Series, grid: Grid, index: int) -> Dataset:
    """Stands in for a slice of the scan, whose own header highdicom may refuse. Its UID ends in its index."""

    def decimals(values: np.ndarray) -> list[str]:
        return [format_number_as_ds(float(value)) for value in values.round(9)]

    return _item(
        **dict.fromkeys(PATIENT_AND_STUDY, ""),
        SOPClassUID=uid.MRImageStorage,
        SOPInstanceUID=f"2.25.{index}",
        StudyInstanceUID=series.study_uid,
        SeriesInstanceUID=series.uid,
        FrameOfReferenceUID=series.header.FrameOfReferenceUID,
        Modality=series.modality,
        Rows=grid.shape[1],
        Columns=grid.shape[2],
        PixelSpacing=decimals(grid.spacing_mm[1:]),
        SliceThickness=decimals(grid.spacing_mm[:1])[0],
        ImagePositionPatient=decimals(grid.to_patient(np.array([index, 0, 0]))),
        ImageOrientationPatient=decimals(grid.axes.T[:0:-1].ravel()),
    )


def _patient_and_study(series: Series) -> dict[str, str]:
    """The scan's own values, in UTF-8 whatever its character set."""
    values = {keyword: str(series.header.get(keyword) or "") for keyword in (*PATIENT_AND_STUDY, *COPIED_IF_PRESENT)}
    required = {key: values[key] if re.fullmatch(form, values[key]) else "" for key, form in PATIENT_AND_STUDY.items()}
    return {"SpecificCharacterSet": UTF_8} | required | {key: values[key] for key in COPIED_IF_PRESENT if values[key]}


def _source_frames(series: Series, product: str) -> tuple[list[Frame], Grid]:
    frames, grid = ordered_frames(series)
    if grid is None or not (series.header.get("FrameOfReferenceUID") and series.study_uid):
        raise InputError(
            f"{product} needs a scan with patient positions and a frame of reference, and {series.folder} lacks them. "
            "Choose --format nifti."
        )
    return frames, grid


def _instance_reference(instance: Instance) -> Dataset:
    header = instance.header
    return _item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)


def _reference(frame: Frame) -> Dataset:
    instance, index = frame
    item = _instance_reference(instance)
    if instance.frame_count > 1:
        item.ReferencedFrameNumber = index + 1
    return item


def _item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item
