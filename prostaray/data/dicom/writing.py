"""A mask as an RT Structure Set or a DICOM Segmentation that refers to the series it was made from."""

import warnings
from copy import deepcopy
from datetime import datetime
from typing import Any

from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from prostaray import __version__
from prostaray.data.dicom.files import parsing
from prostaray.data.dicom.series import Series
from prostaray.data.dicom.volumes import Frame, ordered_frames
from prostaray.data.storage import Location
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.geometry.tracing import trace_contours

PRODUCT = "prostaray"
STRUCTURE = "Prostate"
DESCRIPTION = "prostaray, research use only"
SERIES_NUMBER = 900
COLOUR = [255, 170, 0]
DETACHED_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
# Type 2: each must be there, if only empty, and anonymisers often delete them.
PATIENT_AND_STUDY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"),
    *("AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator"),
)


def write_rtstruct(mask: Image, series: Series, destination: Location) -> None:
    frames = _source_frames(series, "An RTSTRUCT")
    source, now = series.header, datetime.now()
    contours = [
        _item(
            ContourImageSequence=[_reference(frames[index])],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points_mm),
            ContourData=[f"{value:.4f}" for value in points_mm.ravel()],
        )
        for index, points_mm in trace_contours(mask)
    ]
    drawn_on = _item(SeriesInstanceUID=source.SeriesInstanceUID, ContourImageSequence=list(map(_reference, frames)))
    study = _item(
        ReferencedSOPClassUID=DETACHED_STUDY_CLASS,
        ReferencedSOPInstanceUID=source.StudyInstanceUID,
        RTReferencedSeriesSequence=[drawn_on],
    )
    outline = _item(ReferencedROINumber=1, ROIDisplayColor=COLOUR)
    if contours:
        outline.ContourSequence = contours
    dataset = _item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(prefix=None),
        **{keyword: str(source.get(keyword) or "") for keyword in PATIENT_AND_STUDY},
        StudyInstanceUID=source.StudyInstanceUID,
        FrameOfReferenceUID=source.FrameOfReferenceUID,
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
            _item(FrameOfReferenceUID=source.FrameOfReferenceUID, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            _item(
                ROINumber=1,
                ReferencedFrameOfReferenceUID=source.FrameOfReferenceUID,
                ROIName=STRUCTURE,
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        ],
        ROIContourSequence=[outline],
        RTROIObservationsSequence=[
            _item(ObservationNumber=1, ReferencedROINumber=1, RTROIInterpretedType="ORGAN", ROIInterpreter="")
        ],
    )
    if source.get("IssuerOfPatientID"):
        dataset.IssuerOfPatientID = source.IssuerOfPatientID
    dataset.ensure_file_meta()
    # Explicit VR caps a contour at 64 kB, and planning systems all read this one.
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    with destination.writing() as path:
        dataset.save_as(path, enforce_file_format=True)


def write_seg(mask: Image, series: Series, destination: Location) -> None:
    import highdicom
    from pydicom.sr.codedict import codes

    frames = _source_frames(series, "A SEG")
    instances = list(dict.fromkeys(instance for instance, _ in frames))
    sources = [deepcopy(instance.header) for instance in instances]
    for source in sources:
        for keyword in PATIENT_AND_STUDY:
            source.setdefault(keyword, "")
        if "PixelSpacing" in source and not source.get("SliceThickness"):
            source.SliceThickness = format_number_as_ds(float(mask.grid.spacing_mm[0]))
    # highdicom takes the mask's frames in the order of its sources' frames.
    order = [frames.index((instance, index)) for instance in instances for index in range(instance.frame_count)]
    description = highdicom.seg.SegmentDescription(
        segment_number=1,
        segment_label=STRUCTURE,
        segmented_property_category=codes.SCT.AnatomicalStructure,
        segmented_property_type=codes.SCT.Prostate,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            PRODUCT, codes.DCM.ArtificialIntelligence, __version__
        ),
    )
    # Its warnings quote the patient's name.
    with warnings.catch_warnings(action="ignore"), parsing(series.folder):
        dataset = highdicom.seg.Segmentation(
            source_images=sources,
            pixel_array=mask.voxels[order],
            segmentation_type="BINARY",
            segment_descriptions=[description],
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
    with destination.writing() as path:
        dataset.save_as(path, enforce_file_format=True)


def _source_frames(series: Series, product: str) -> list[Frame]:
    frames, grid = ordered_frames(series)
    if grid is None or not (series.header.get("FrameOfReferenceUID") and series.header.get("StudyInstanceUID")):
        raise InputError(
            f"{product} needs a scan with patient positions and a frame of reference, and {series.folder} lacks them. "
            "Choose --format nifti."
        )
    return frames


def _reference(frame: Frame) -> Dataset:
    instance, index = frame
    header = instance.header
    item = _item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)
    if instance.frame_count > 1:
        item.ReferencedFrameNumber = index + 1
    return item


def _item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item
