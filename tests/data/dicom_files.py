"""Write test images as DICOM, with none of the product's own writing code."""

from pathlib import Path

import highdicom
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from skimage import measure

from prostaray.geometry.image import Image

# Nothing that the product prints or tabulates may contain these.
PRIVATE = {"PatientName": "Secretson^Sam", "PatientID": "MRN8675309", "StudyDate": "19990203"}


def item(**attributes) -> Dataset:
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def decimals(values) -> list[str]:
    return [f"{value:.6f}" for value in np.ravel(values)]


def save(dataset: Dataset, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.ensure_file_meta()
    dataset.file_meta.setdefault("TransferSyntaxUID", uid.ExplicitVRLittleEndian)
    dataset.save_as(path, enforce_file_format=True)
    return path


def header(**attributes) -> dict:
    """A new patient's study with one T2 series, unless the attributes say otherwise."""
    study = attributes.get("StudyInstanceUID") or uid.generate_uid()
    return {
        **PRIVATE,
        "PatientID": PRIVATE["PatientID"] + study[-8:],
        "StudyInstanceUID": study,
        "SeriesInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": uid.generate_uid(entropy_srcs=[study]),
        "SOPClassUID": uid.MRImageStorage,
        "Modality": "MR",
        "SeriesNumber": 4,
        "SeriesDescription": "t2_tse_tra",
        **attributes,
    }


def with_pixels(attributes: dict, pixels: np.ndarray, photometric: str = "MONOCHROME2") -> Dataset:
    dataset = item(**attributes)
    dataset.set_pixel_data(pixels, photometric, pixels.itemsize * 8)
    return dataset


def _stored(image: Image) -> np.ndarray:
    """Whole numbers as they are; anything else spread over 12 bits."""
    voxels = image.voxels.astype(float)
    if (voxels != voxels.round()).any() or voxels.min() < 0 or voxels.max() >= 2**16:
        voxels = (voxels - voxels.min()) / np.ptp(voxels) * 4095
    return voxels.round().astype(np.uint16)


def _plane(image: Image, index: int) -> tuple[dict, dict, dict]:
    grid = image.grid
    return (
        {"ImagePositionPatient": decimals(grid.to_patient(np.array([index, 0, 0])))},
        {"ImageOrientationPatient": decimals([grid.axes[:, 2], grid.axes[:, 1]])},
        {"PixelSpacing": decimals(grid.spacing_mm[1:]), "SliceThickness": f"{grid.spacing_mm[0]:.6f}"},
    )


def write_series(image: Image, folder: Path, **attributes) -> list[Path]:
    """One file a slice, returned in the image's order. Names and instance numbers give no hint of it."""
    shared, paths = header(**attributes), []
    numbers = np.random.default_rng(0).permutation(len(image.voxels))
    for index, pixels in enumerate(_stored(image)):
        position, orientation, measures = _plane(image, index)
        own = position | orientation | measures | shared | {"InstanceNumber": int(numbers[index]) + 1}
        paths.append(save(with_pixels(own, pixels), folder / f"IM{shared['SeriesNumber']}_{numbers[index]:04d}"))
    return paths


def write_enhanced(image: Image, path: Path, slopes: list[float] | None = None) -> Path:
    """Enhanced MR, with its frames shuffled. A slice's stored values are multiplied by its slope when read."""
    order = np.random.default_rng(1).permutation(len(image.voxels))
    _, orientation, measures = _plane(image, 0)
    dataset = with_pixels(header(SOPClassUID=uid.EnhancedMRImageStorage), _stored(image)[order])
    dataset.SharedFunctionalGroupsSequence = [
        item(PlaneOrientationSequence=[item(**orientation)], PixelMeasuresSequence=[item(**measures)])
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(**_plane(image, index)[0])],
            PixelValueTransformationSequence=[item(RescaleSlope=slopes[index] if slopes else 1, RescaleIntercept=0)],
        )
        for index in order
    ]
    return save(dataset, path)


def write_ultrasound(frames: np.ndarray, path: Path, regions: list[Dataset], **attributes) -> Path:
    described = header(
        SOPClassUID=uid.UltrasoundMultiFrameImageStorage, Modality="US", SeriesDescription="sweep", **attributes
    )
    dataset = with_pixels(described, frames, "RGB" if frames.ndim == 4 else "MONOCHROME2")
    dataset.SequenceOfUltrasoundRegions = regions
    return save(dataset, path)


def tissue_region(x_mm: float, y_mm: float) -> Dataset:
    units = {"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}
    return item(RegionSpatialFormat=1, PhysicalDeltaX=x_mm / 10, PhysicalDeltaY=y_mm / 10, **units)


def write_segmentation(voxels: np.ndarray, series_folder: Path, path: Path, names=("Prostate",)) -> Path:
    """Another program's SEG of these labels, for a series from `write_series`."""
    sources = [pydicom.dcmread(file) for file in series_folder.glob("IM*")]
    normal = np.cross(*np.reshape(sources[0].ImageOrientationPatient, (2, 3)))
    sources.sort(key=lambda source: np.dot(source.ImagePositionPatient, normal))
    for source in sources:
        source.update(dict.fromkeys(["PatientBirthDate", "PatientSex", "StudyID", "StudyTime", "AccessionNumber"], ""))
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Organ, codes.SCT.Prostate, "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    identity = (uid.generate_uid(), 9, uid.generate_uid(), 1, "test", "test", "1", "1")
    return save(highdicom.seg.Segmentation(sources, voxels.astype(np.uint8), "BINARY", segments, *identity), path)


def edit(path: Path, **attributes) -> None:
    dataset = pydicom.dcmread(path)
    with pydicom.config.disable_value_validation():
        dataset.update(attributes)
        dataset.save_as(path)


def write_structure_set(masks: dict[str, Image], series_folder: Path, path: Path) -> Path:
    """An RTSTRUCT of the named masks, for a series from `write_series`."""
    source = pydicom.dcmread(next(series_folder.glob("IM*")))
    described = header(
        StudyInstanceUID=source.StudyInstanceUID, SOPClassUID=uid.RTStructureSetStorage, Modality="RTSTRUCT"
    )
    del described["FrameOfReferenceUID"]
    dataset = item(**described, SOPInstanceUID=uid.generate_uid(), StructureSetROISequence=[], ROIContourSequence=[])
    for number, (name, mask) in enumerate(masks.items(), 1):
        contours = [
            mask.grid.to_patient(np.column_stack([np.full(len(points), index), points - 1]))[:-1]
            for index, pixels in enumerate(mask.voxels)
            for points in measure.find_contours(np.pad(pixels, 1), 0.5)
        ]
        sequence = [item(ContourGeometricType="CLOSED_PLANAR", ContourData=decimals(points)) for points in contours]
        dataset.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=sequence))
        dataset.StructureSetROISequence.append(
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=source.FrameOfReferenceUID)
        )
    return save(dataset, path)


def compress(path, syntax):
    """`syntax` is a transfer syntax that pydicom writes, or the name of one of ITK's compressors."""
    dataset = pydicom.dcmread(path)
    if isinstance(syntax, uid.UID):
        dataset.compress(syntax)
    else:
        image = sitk.GetImageFromArray(dataset.pixel_array.astype(np.uint16))
        sitk.WriteImage(image, path, True, imageIO="GDCMImageIO", compressor=syntax)
        packed = pydicom.dcmread(path)
        dataset["PixelData"] = packed["PixelData"]
        dataset.file_meta.TransferSyntaxUID = packed.file_meta.TransferSyntaxUID
    assert dataset.file_meta.TransferSyntaxUID.is_compressed
    dataset.save_as(path)
