"""Write masks as a DICOM Segmentation that refers to their series."""

from collections.abc import Mapping

import numpy as np
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from prostaray import __version__
from prostaray.data.cases import Author
from prostaray.data.formats.dicom.codes import category_and_type
from prostaray.data.formats.dicom.files import parsing
from prostaray.data.formats.dicom.labels import PRODUCT
from prostaray.data.formats.dicom.series import Series
from prostaray.data.formats.dicom.writing import (
    ALGORITHMS,
    DESCRIPTION,
    MAX_NAME_LETTERS,
    PATIENT_AND_STUDY,
    SERIES_NUMBER,
    frame_reference,
    instance_reference,
    item_of,
    patient_and_study,
    source_frames,
)
from prostaray.data.structures import Style
from prostaray.geometry.image import Grid, Image
from prostaray.storage.location import Location


def write_seg(masks: Mapping[Style, Image], series: Series, destination: Location, drawn_by: Author = "model") -> None:
    """Writes a binary segment for each mask."""
    import highdicom
    from pydicom.sr.codedict import codes

    with parsing(series.folder):
        frames, grid = source_frames(series, "A SEG")
        algorithm = highdicom.AlgorithmIdentificationSequence(PRODUCT, codes.DCM.ArtificialIntelligence, __version__)
        descriptions = [
            highdicom.seg.SegmentDescription(
                number,
                style.name[:MAX_NAME_LETTERS],
                *category_and_type(style),
                algorithm_type=ALGORITHMS[drawn_by],
                algorithm_identification=None if drawn_by == "other" else algorithm,
                display_color=highdicom.color.CIELabColor.from_rgb(*style.colour_at(number - 1)),
            )
            for number, style in enumerate(masks, 1)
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
        dataset.update(item_of(**patient_and_study(series)))
        sources = [
            own.DerivationImageSequence[0].SourceImageSequence[0] for own in dataset.PerFrameFunctionalGroupsSequence
        ]
        for source in {id(source): source for source in sources}.values():  # a slice's segments share one item
            source.update(frame_reference(frames[int(source.ReferencedSOPInstanceUID.rpartition(".")[2])]))
        dataset.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [
            instance_reference(instance) for instance in dict.fromkeys(instance for instance, _ in frames)
        ]
        with destination.writing() as path:
            dataset.save_as(path, enforce_file_format=True)


def _plain_slice(series: Series, grid: Grid, index: int) -> Dataset:
    """Stands in for a slice of the scan, whose own header highdicom may refuse. Its UID ends in its index."""

    def decimals(values: np.ndarray) -> list[str]:
        return [format_number_as_ds(float(value)) for value in values.round(9)]

    return item_of(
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
