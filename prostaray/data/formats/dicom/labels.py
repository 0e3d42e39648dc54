"""Masks from RT Structure Sets and DICOM Segmentations."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from pydicom import Dataset

from prostaray.data.cases import Author
from prostaray.data.formats.alignment import TOLERANCE_VOXELS, aligned, describe
from prostaray.data.formats.dicom.files import Instance, parsing
from prostaray.data.formats.dicom.series import LABEL_MODALITIES, Series, Unreadable, sort_into_series
from prostaray.data.names import visible_files
from prostaray.errors import InputError
from prostaray.geometry.contours import fill_drawn
from prostaray.geometry.image import Grid, Image
from prostaray.storage.location import Location

PRODUCT = "prostaray"
# An open contour whose ends are at most this many of its own longest steps apart has only lost its closing step.
MAX_GAP_STEPS = 1.5
SAME_PLANE_VOXELS = 0.05


def label_sets(files: list[Location]) -> tuple[list[Instance], Unreadable]:
    """The RTSTRUCT and SEG files among these, and the files that cannot be read."""
    found, unreadable = sort_into_series(files)
    return [series.first for series in found if series.modality in LABEL_MODALITIES], unreadable


def open_label_set(location: Location, scan: Series | None) -> Instance:
    """The RTSTRUCT or SEG that a file is or a folder holds. It must have been drawn on `scan`."""
    sets, unreadable = label_sets(visible_files(location) if location.is_folder() else [location])
    if len(sets) > 1:
        sets = [one for one in sets if not is_own_output(one) and (scan is None or belongs_to(one, scan))]
    if not sets and unreadable:
        raise next(iter(unreadable.values()))
    if len(sets) != 1:
        raise InputError(
            f"{location} holds {len(sets) or 'no'} RTSTRUCT or SEG files that may be the mask. Name one as the mask, "
            "or a NIfTI, MetaImage, NRRD or PNG file."
        )
    if scan and not belongs_to(sets[0], scan):
        raise InputError(
            f"{sets[0].location} was drawn on another scan than {scan.folder} ({scan.label}): it names another "
            "series or frame of reference. Give the series that it was drawn on."
        )
    return sets[0]


def structure_names(labels: Instance) -> dict[int, str]:
    """The structures' names, by their numbers."""
    with parsing(labels.location):
        header = labels.header
        if header.Modality == "SEG":
            # A label map lists its background as segment 0.
            segments = [item for item in header.SegmentSequence if item.SegmentNumber]
            return {int(item.SegmentNumber): str(item.get("SegmentLabel") or "") for item in segments}
        return {int(item.ROINumber): str(item.get("ROIName") or "") for item in header.StructureSetROISequence}


def is_segmentation(labels: Instance) -> bool:
    """True for a SEG, and false for an RTSTRUCT."""
    return labels.header.Modality == "SEG"


def drawn_by(labels: Instance) -> Author:
    """Who drew it, by its header. Whoever approved a model's contours may also have edited them."""
    with parsing(labels.location):
        header = labels.header
        ways = {item.get("ROIGenerationAlgorithm") for item in header.get("StructureSetROISequence", [])}
        ways |= {item.get("SegmentAlgorithmType") for item in header.get("SegmentSequence", [])}
        if header.get("Manufacturer") != PRODUCT or not ways & {"AUTOMATIC", "SEMIAUTOMATIC"}:
            return "other"
        return "model" if ways == {"AUTOMATIC"} and header.get("ApprovalStatus") != "APPROVED" else "corrected"


def is_own_output(labels: Instance) -> bool:
    """Whether a model of ours drew it, and nobody has edited or approved it since."""
    return drawn_by(labels) == "model"


def belongs_to(labels: Instance, scan: Series) -> bool:
    """Whether it was drawn on this series. All series of a study share a frame of reference, so that counts last."""
    with parsing(labels.location):
        header = labels.header
        frames = [header, *header.get("ReferencedFrameOfReferenceSequence", [])]
        series = _items(frames, "RTReferencedStudySequence", "RTReferencedSeriesSequence")
        series += header.get("ReferencedSeriesSequence", [])
        if series_uids := _values(series, "SeriesInstanceUID"):
            # Anonymisers may renumber a series, and leave its images' own UIDs.
            return scan.uid in series_uids or bool(scan.instance_uids & _images_named(series))
        drawn_on = _items([header], "ROIContourSequence", "ContourSequence")
        drawn_on += _items([header], "PerFrameFunctionalGroupsSequence", "DerivationImageSequence")
        if image_uids := _images_named([header, *drawn_on]):
            return bool(scan.instance_uids & image_uids)
        frame_uids = _values(frames, "FrameOfReferenceUID")
        frame_uids |= _values(header.get("StructureSetROISequence", []), "ReferencedFrameOfReferenceUID")
        return scan.header.get("FrameOfReferenceUID") in frame_uids


def label_voxels(labels: Instance, numbers: list[int], grid: Grid) -> np.ndarray:
    """The union of the numbered structures, on `grid`."""
    with parsing(labels.location):
        if is_segmentation(labels):
            return _segments(labels, numbers, grid)
        return np.any([_structure(labels, number, grid) for number in numbers], axis=0)


def _items(datasets: list[Dataset], *sequences: str) -> list[Dataset]:
    for sequence in sequences:
        datasets = [item for dataset in datasets for item in dataset.get(sequence) or []]
    return datasets


def _values(items: list[Dataset], keyword: str) -> set[str]:
    return {str(value) for item in items if (value := item.get(keyword))}


def _images_named(items: list[Dataset]) -> set[str]:
    sequences = ("ContourImageSequence", "ReferencedInstanceSequence", "SourceImageSequence")
    return _values([image for sequence in sequences for image in _items(items, sequence)], "ReferencedSOPInstanceUID")


def _outlines_mm(labels: Instance, number: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Each closed contour of a structure, and whether it is combined with the others by exclusive or."""
    drawn = [item for item in labels.header.get("ROIContourSequence", []) if int(item.ReferencedROINumber) == number]
    for contour in _items(drawn, "ContourSequence"):
        numbers, kind = contour.ContourData or [], str(contour.ContourGeometricType).upper()
        if isinstance(numbers, bytes):  # too long for its length field, and so stored as of unknown type
            numbers = numbers.rstrip(b"\0 ").split(b"\\")
        points_mm = np.array(numbers, float).reshape(-1, 3)
        if len(points_mm) < 3:
            continue
        longest_step_mm = np.linalg.norm(np.diff(points_mm, axis=0), axis=1).max()
        if kind.startswith("OPEN") and np.linalg.norm(points_mm[0] - points_mm[-1]) > MAX_GAP_STEPS * longest_step_mm:
            raise InputError(
                f"{labels.location} has an open contour, which encloses nothing. Close it, and export again."
            )
        if kind != "POINT":
            yield points_mm, kind.endswith("XOR")


def _structure(labels: Instance, number: int, grid: Grid) -> np.ndarray:
    voxels = np.zeros(grid.shape, bool)
    contours = [(grid.to_index(points_mm), is_xor) for points_mm, is_xor in _outlines_mm(labels, number)]
    if not contours:
        return voxels
    # The scan may be a conversion, stored in another axis order than the contours' slices.
    axis = int(np.max([np.ptp(contour, axis=0) for contour, _ in contours], axis=0).argmin())
    slices, by_plane = np.moveaxis(voxels, axis, 0), defaultdict(list)
    plane = -np.inf
    for contour, _ in sorted(contours, key=lambda each: each[0][:, axis].mean()):
        depth = contour[:, axis].mean()
        inside = ((contour >= -1.5) & (contour <= np.add(grid.shape, 0.5))).all() and 0 <= round(depth) < len(slices)
        if not inside or np.abs(contour[:, axis] - round(depth)).max() > TOLERANCE_VOXELS:
            near = ", ".join(f"{value:.1f}" for value in grid.to_patient(contour.mean(axis=0)))
            raise InputError(
                f"A contour of {labels.location}, near ({near}) mm, lies on no slice of its image: "
                f"{describe(grid)}. Give the series that it was drawn on."
            )
        plane = plane if depth - plane < SAME_PLANE_VOXELS else depth
        by_plane[plane].append(np.delete(contour, axis, axis=1))
    for plane, polygons in by_plane.items():
        slices[round(plane)] |= fill_drawn(polygons, slices.shape[1:], any(is_xor for _, is_xor in contours))
    return voxels


def _segments(labels: Instance, numbers: list[int], grid: Grid) -> np.ndarray:
    kind = labels.header.get("SegmentationType")
    voxels = np.zeros(grid.shape, bool)
    for index, frame in enumerate(labels.pixels()[..., 0]):
        number = labels.value("ReferencedSegmentNumber", "SegmentIdentificationSequence", index)
        if kind == "LABELMAP":
            inside = np.isin(frame, numbers)
        elif number is None and len(labels.header.SegmentSequence) > 1:
            raise InputError(f"{labels.location} does not say which segment each frame shows. Export it again.")
        elif number is None or number in numbers:
            inside = frame > (labels.header.MaximumFractionalValue / 2 if kind == "FRACTIONAL" else 0)
        else:
            continue
        plane = labels.plane(index)
        if plane is None:
            raise InputError(f"{labels.location} does not say where its frames lie. Export it as NIfTI or NRRD.")
        if inside.any():
            voxels |= aligned(Image(inside[None], plane), grid, labels.location).voxels
    return voxels
