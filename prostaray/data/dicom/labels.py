"""Masks from RT Structure Sets and DICOM Segmentations."""

import numpy as np
from pydicom import Dataset

from prostaray.data.alignment import TOLERANCE_VOXELS, aligned, describe
from prostaray.data.cases import Case
from prostaray.data.dicom.files import Instance, parsing
from prostaray.data.dicom.series import LABEL_MODALITIES, Series, series_of, sort_into_series
from prostaray.data.names import is_raster, visible_files
from prostaray.data.storage import Location
from prostaray.data.structures import choose_structures
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.tracing import fill_contours


def read_dicom_mask(case: Case, location: Location, grid: Grid) -> Image:
    found, _ = sort_into_series(visible_files(location) if location.is_folder() else [location])
    sets = [series.first for series in found if series.modality in LABEL_MODALITIES]
    if len(sets) != 1:
        raise InputError(
            f"{location} holds {len(sets) or 'no'} readable RTSTRUCT or SEG files. Name one as the mask, "
            "or a NIfTI, MetaImage, NRRD or PNG file."
        )
    labels = sets[0]
    is_on_dicom = case.image != location and not is_raster(case.image)
    with parsing(labels.location):
        if is_on_dicom and not belongs_to(labels.header, series_of(case)):
            raise InputError(
                f"{labels.location} was drawn on another scan than {case.image}: it refers to neither its series nor "
                "its frame of reference. Check that they belong together."
            )
        names = structure_names(labels.header)
        if case.structure is None and case.labels is not None:
            numbers = [number for number in names if case.labels == "all" or number in case.labels]
        else:
            numbers = choose_structures(names, case.structure, labels.location)
        read = _segments if labels.header.Modality == "SEG" else _structures
        return Image(read(labels, numbers, grid), grid)


def structure_names(header: Dataset) -> dict[int, str]:
    if header.Modality == "SEG":
        # A label map lists its background as segment 0.
        segments = [item for item in header.SegmentSequence if item.SegmentNumber]
        return {int(item.SegmentNumber): str(item.get("SegmentLabel") or "") for item in segments}
    return {int(item.ROINumber): str(item.get("ROIName") or "") for item in header.StructureSetROISequence}


def belongs_to(labels: Dataset, scan: Series) -> bool:
    frames = [labels, *labels.get("ReferencedFrameOfReferenceSequence", [])]
    studies = [study for frame in frames for study in frame.get("RTReferencedStudySequence", [])]
    series = [item for study in studies for item in study.get("RTReferencedSeriesSequence", [])]
    series += labels.get("ReferencedSeriesSequence", [])
    frame_uids = {frame.get("FrameOfReferenceUID") for frame in frames}
    frame_uids |= {item.get("ReferencedFrameOfReferenceUID") for item in labels.get("StructureSetROISequence", [])}
    return scan.header.get("FrameOfReferenceUID") in frame_uids - {None} or any(
        item.get("SeriesInstanceUID") == scan.header.SeriesInstanceUID for item in series
    )


def _structures(labels: Instance, numbers: list[int], grid: Grid) -> np.ndarray:
    outlines = [
        [
            np.array(contour.ContourData, float).reshape(-1, 3)
            for contour in item.get("ContourSequence", [])
            if contour.ContourGeometricType.startswith("CLOSED")
        ]
        for item in labels.header.ROIContourSequence
        if int(item.ReferencedROINumber) in numbers
    ]
    voxels = np.zeros(grid.shape, bool)
    for contours_mm in filter(None, outlines):
        contours = [grid.to_index(points_mm) for points_mm in contours_mm]
        # The scan may be a conversion, stored in another axis order than the contours' slices.
        axis = int(np.max([np.ptp(contour, axis=0) for contour in contours], axis=0).argmin())
        slices = np.moveaxis(voxels, axis, 0)
        by_slice: dict[int, list[np.ndarray]] = {}
        for contour in contours:
            index = round(contour[:, axis].mean())
            inside = ((contour >= -1.5) & (contour <= np.add(grid.shape, 0.5))).all() and 0 <= index < len(slices)
            if not inside or np.abs(contour[:, axis] - index).max() > TOLERANCE_VOXELS:
                near = ", ".join(f"{value:.1f}" for value in grid.to_patient(contour.mean(axis=0)))
                raise InputError(
                    f"A contour of {labels.location}, near ({near}) mm, lies on no slice of its image: "
                    f"{describe(grid)}. Give the series that it was drawn on."
                )
            by_slice.setdefault(index, []).append(np.delete(contour, axis, axis=1))
        for index, polygons in by_slice.items():
            slices[index] |= fill_contours(polygons, slices.shape[1:])
    return voxels


def _segments(labels: Instance, numbers: list[int], grid: Grid) -> np.ndarray:
    kind = labels.header.get("SegmentationType")
    voxels = np.zeros(grid.shape, bool)
    for index, frame in enumerate(labels.pixels()[..., 0]):
        if kind == "LABELMAP":
            inside = np.isin(frame, numbers)
        elif labels.value("ReferencedSegmentNumber", "SegmentIdentificationSequence", index) in numbers:
            inside = frame > (labels.header.MaximumFractionalValue / 2 if kind == "FRACTIONAL" else 0)
        else:
            continue
        plane = labels.plane(index)
        if plane is None:
            raise InputError(f"{labels.location} does not say where its frames lie. Export it as NIfTI or NRRD.")
        if inside.any():
            voxels |= aligned(Image(inside[None], plane), grid, labels.location).voxels
    return voxels
