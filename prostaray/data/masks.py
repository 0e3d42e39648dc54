"""Read a case's mask, whatever its format, as the gland and nothing else."""

import re

import numpy as np

from prostaray.data.alignment import aligned, mismatch
from prostaray.data.cases import Case, Labels
from prostaray.data.names import is_raster
from prostaray.data.rasters import Raster
from prostaray.data.scans import read_raster, readable
from prostaray.data.storage import Location
from prostaray.data.structures import choose_structures
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image

# NIfTI's scale factors and resampling in floats leave labels a little off whole numbers.
LABEL_TOLERANCE = 0.01
MAX_LABELS_LISTED = 8


def read_mask(case: Case, grid: Grid) -> Image:
    """The mask, voxel for voxel on `grid`."""
    location = _location(case)
    with readable(location):
        if not is_raster(location):
            from prostaray.data.dicom.labels import read_dicom_mask

            return read_dicom_mask(case, location, grid)
        raster = read_raster(location, as_labels=True)
    voxels = _gland(raster, case)
    if raster.pixel_size_known:
        return aligned(Image(voxels, raster.sized_grid(case.spacing_mm)), grid, location)
    if voxels.shape != tuple(grid.shape):
        raise mismatch(raster.grid, grid, location)
    return Image(voxels, grid)


def read_mask_alone(case: Case) -> Image:
    """The mask on its own grid, without opening the scan."""
    location = _location(case)
    with readable(location):
        if not is_raster(location):
            raise InputError(
                f"{location} is not a NIfTI, MetaImage, NRRD or picture file. An RTSTRUCT or SEG needs its scan: "
                "list both in a case table."
            )
        raster = read_raster(location, as_labels=True)
    return Image(_gland(raster, case), raster.sized_grid(case.spacing_mm))


def _location(case: Case) -> Location:
    if case.mask is None:
        raise InputError(f"{case.image} has no mask. Name one in the `mask` column of a case table, or leave it out.")
    if case.rival_masks:
        listed = ", ".join(map(str, (case.mask, *case.rival_masks)))
        raise InputError(
            f"{case.image} has several label files: {listed}. Name one in the `mask` column of a case table."
        )
    return case.mask


def _gland(raster: Raster, case: Case) -> np.ndarray:
    segments = {
        match[1]: name for key, name in raster.header.items() if (match := re.match(r"(Segment\d+)_Name$", key))
    }
    if segments and (case.structure or case.labels is None):
        chosen = choose_structures(segments, case.structure, raster.source)
        return np.any([_slicer_segment(raster, segment) for segment in chosen], axis=0)
    if segments:
        return np.any(
            [_merged(layer, case.labels, raster.source) for layer in np.moveaxis(raster.values, -1, 0)], axis=0
        )
    return _merged(_label_values(raster), case.labels, raster.source)


def _slicer_segment(raster: Raster, segment: str) -> np.ndarray:
    # Before Slicer 4.11, each segment had a layer of its own and no label value.
    layer = int(raster.header.get(f"{segment}_Layer", segment.removeprefix("Segment")))
    value = raster.header.get(f"{segment}_LabelValue")
    if layer >= raster.values.shape[-1]:
        raise InputError(f"{raster.source} names a layer that it does not hold. Save it again from 3D Slicer.")
    return raster.values[..., layer] != 0 if value is None else raster.values[..., layer] == int(value)


def _label_values(raster: Raster) -> np.ndarray:
    values = raster.values
    if raster.colour:
        labels = values[..., 0] if raster.is_grey else values[..., :3] @ np.array([1 << 16, 1 << 8, 1])
        if values.shape[-1] == 4 and not values[..., 3].all():
            # An overlay: what is painted counts, in black too.
            painted = values[..., 3] > 0
            return labels * painted if labels[painted].any() else painted
        return labels
    if values.shape[-1] > 1:
        raise InputError(f"The mask {raster.source} holds {values.shape[-1]} volumes. Save the gland's alone.")
    return values[..., 0]


def _merged(values: np.ndarray, labels: Labels | None, source: str) -> np.ndarray:
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=0)
        whole = np.round(values)
        if np.abs(values - whole).max() > LABEL_TOLERANCE:
            raise InputError(
                f"The mask {source} holds fractions, as a probability map or an interpolated mask does. "
                "Threshold it, or resample it with nearest neighbours."
            )
        values = whole
    if isinstance(labels, tuple):
        return np.isin(values, labels)
    gland = values != 0
    found = np.unique(values[gland])
    if labels is None and len(found) > 1:
        listed = ", ".join(str(int(label)) for label in found[:MAX_LABELS_LISTED])
        if len(found) > MAX_LABELS_LISTED:
            raise InputError(
                f"The mask {source} holds {len(found)} different values ({listed}, ...), as a scan or a JPEG does. "
                "Check that it is the mask and was saved without loss, or choose values with --labels."
            )
        raise InputError(
            f"The mask {source} holds several labels: {listed}. Say which make up the gland with --labels "
            f"(such as --labels {int(found[0])}), or merge them with --labels all."
        )
    return gland
