"""Read a case's mask, whatever its format, as the gland and nothing else."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from prostaray.data.cases import Case, Labels
from prostaray.data.formats.alignment import aligned, mismatch
from prostaray.data.formats.images.itk import NOTES_KEY
from prostaray.data.formats.images.rasters import Raster
from prostaray.data.formats.images.writing import MODEL_NOTE, model_note
from prostaray.data.formats.scans import read_raster, readable
from prostaray.data.names import is_raster
from prostaray.data.structures import GLAND, choose_numbered, choose_structures, merged_name
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.storage.location import Location, printable

Key = TypeVar("Key")
# NIfTI's scale factors and resampling in floats leave labels a little off whole numbers.
LABEL_TOLERANCE = 0.01
MAX_LABELS_LISTED = 8


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask, and where it was taken from."""

    image: Image
    file: Location
    structures: tuple[str, ...] = ()  # empty where nothing names them
    by_model: bool = False  # a model of ours drew it, and nobody has reviewed it

    @property
    def origin(self) -> str:
        """The file and the structures, in words."""
        return ", ".join([printable(self.file.name), *(f"'{name}'" for name in self.structures)])


def read_mask(case: Case, grid: Grid | None = None) -> Image:
    """The reference's voxels: see `open_reference`."""
    return open_reference(case, grid).image


def open_reference(case: Case, grid: Grid | None = None) -> Mask:
    """The case's mask, voxel for voxel on `grid`, or on its own grid if none is given."""
    if case.mask is None:
        raise InputError(
            f"{case.image} has no mask; prostaray's own output and labels of another series do not count. "
            "Name one in the `mask` column of a case table, or leave it out."
        )
    if case.rival_masks:
        listed = ", ".join(map(str, (case.mask, *case.rival_masks)))
        raise InputError(
            f"{case.image} has several label files: {listed}. Name one in the `mask` column of a case table."
        )
    mask = _open(case, case.mask, grid, is_prediction=False)
    by_model = mask.by_model or case.mask_by_model
    if by_model and not (case.mask_is_named and mask.file == case.mask):
        raise InputError(
            f"{mask.file} is prostaray's own unreviewed output, and so no reference. Correct it or, if you have "
            "checked it, name it in the `mask` column of a case table."
        )
    return Mask(mask.image, mask.file, mask.structures, by_model)


def open_prediction(case: Case, file: Location, grid: Grid | None = None) -> Mask:
    """A mask to be scored. The case's structure and labels choose only where the file holds more than the gland."""
    return _open(case, file, grid, is_prediction=True)


def _open(case: Case, file: Location, grid: Grid | None, is_prediction: bool) -> Mask:
    with readable(file):
        if not is_raster(file):
            return _open_dicom(case, file, grid, is_prediction)
        raster = read_raster(file, as_labels=True)
    segments = {
        match[1]: name for key, name in raster.header.items() if (match := re.match(r"(Segment\d+)_Name$", key))
    }
    if segments:
        values = {segment: int(raster.header.get(f"{segment}_LabelValue", 1)) for segment in segments}
        chosen = _choose(segments, values, case, file, is_prediction)
        voxels = np.any([_slicer_segment(raster, segment) for segment in chosen], axis=0)
        structures = tuple(segments[segment] for segment in chosen)
    else:
        labels, structures = case.labels, ()
        if case.label_names and not is_prediction:
            labels, structures = _described_labels(case)
        voxels = _merged(_label_values(raster), labels, raster.source, is_prediction)
    notes = raster.header.get(NOTES_KEY, "")
    by_model = MODEL_NOTE in notes and model_note(voxels) in notes
    if grid is None:
        image = Image(voxels, raster.sized_grid(case.spacing_mm))
    elif raster.pixel_size_known:
        image = aligned(Image(voxels, raster.sized_grid(case.spacing_mm)), grid, file)
    elif voxels.shape == tuple(grid.shape):
        image = Image(voxels, grid)
    else:
        raise mismatch(raster.grid, grid, file)
    return Mask(image, file, structures, by_model)


def _open_dicom(case: Case, file: Location, grid: Grid | None, is_prediction: bool) -> Mask:
    from prostaray.data.formats.dicom import labels as dicom
    from prostaray.data.formats.dicom.series import series_of

    is_on_dicom = case.image not in (file, case.mask) and not is_raster(case.image)
    labels = dicom.open_label_set(file, series_of(case) if is_on_dicom and grid else None)
    if grid is None:
        raise InputError(f"{file} is an RTSTRUCT or SEG, which needs its scan. List both in a case table.")
    names = dicom.structure_names(labels)
    numbers = _choose(names, {number: number for number in names}, case, labels.location, is_prediction)
    voxels, by_model = dicom.label_voxels(labels, numbers, grid), dicom.is_own_output(labels)
    mask = Mask(Image(voxels, grid), labels.location, tuple(names[number] for number in numbers), by_model)
    if not (voxels.any() or is_prediction or by_model or dicom.is_segmentation(labels)):
        raise InputError(
            f"{labels.location} has no closed contour for {', '.join(map(repr, mask.structures))}. "
            "Contour it, or choose another structure with --structure."
        )
    return mask


def _choose(
    names: Mapping[Key, str], numbers: Mapping[Key, int], case: Case, file: Location, is_prediction: bool
) -> list[Key]:
    def as_asked() -> list[Key]:
        if case.structure or case.labels is None:
            return choose_structures(names, case.structure, file)
        return list(names) if case.labels == "all" else choose_numbered(names, numbers, case.labels, file)

    asked = gland = None
    if is_prediction:
        with suppress(InputError):
            gland = choose_structures(names, None, file)
        with suppress(InputError):
            asked = as_asked()
    if gland is None or (asked and case.structure):
        return as_asked()
    if len(names) == 1 or asked == gland or case.labels == "all":
        return gland
    if asked:
        raise InputError(f"{file} numbers its structures otherwise than the reference. Name one with --structure.")
    # Another program calls the gland by its own name.
    return gland if merged_name((case.structure or GLAND).split(",")) == GLAND else as_asked()


def _described_labels(case: Case) -> tuple[Labels | None, tuple[str, ...]]:
    """The labels to merge, and their names in the data set's description."""
    named = dict(case.label_names)
    if case.labels is None:
        # Beside other labels, a mask that happens to hold one value need not hold the gland's.
        (own,) = choose_structures(named, None, "dataset.json")
        if len(named) > 1:
            raise InputError(
                f"dataset.json lists {', '.join(map(repr, named.values()))}, and the others may lie inside "
                f"'{named[own]}' or beside it. Say which make up the gland with --structure or --labels."
            )
    if not isinstance(case.labels, tuple):
        return case.labels, tuple(named.values()) if len(named) == 1 else ()
    exact = named.get(case.labels)
    return case.labels, (exact,) if exact else tuple(name for own, name in named.items() if set(own) <= {*case.labels})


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


def _merged(values: np.ndarray, labels: Labels | None, source: str, is_prediction: bool) -> np.ndarray:
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=0)
        whole = np.round(values)
        if np.abs(values - whole).max() > LABEL_TOLERANCE:
            raise InputError(
                f"The mask {source} holds fractions, as a probability map or an interpolated mask does. "
                "Threshold it, or resample it with nearest neighbours."
            )
        values = whole
    gland = values != 0
    found = np.unique(values[gland])
    if isinstance(labels, tuple) and not (is_prediction and len(found) == 1):  # most predictions are 0 and 1
        return np.isin(values, labels)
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
