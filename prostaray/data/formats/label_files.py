"""A file of labels, whatever its format: which structures it names, and their voxels."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from prostaray.data.cases import Author, Case
from prostaray.data.formats import cropped
from prostaray.data.formats.alignment import aligned, mismatch
from prostaray.data.formats.images.itk import NOTES_KEY
from prostaray.data.formats.images.rasters import Raster
from prostaray.data.formats.images.writing import MODEL_NOTE, model_note, noted_names
from prostaray.data.formats.scans import read_raster, readable
from prostaray.data.names import is_raster
from prostaray.errors import InputError
from prostaray.geometry.image import Grid, Image
from prostaray.storage.location import Location

# NIfTI's scale factors and resampling in floats leave labels a little off whole numbers.
LABEL_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class LabelFile:
    """It either names its structures, or is a plain image of `values`."""

    file: Location
    placed: Callable[[np.ndarray], Image]  # puts the file's voxels on the scan's grid
    names: dict[int, str] = field(default_factory=dict)  # by key
    numbers: dict[int, int] = field(default_factory=dict)  # by key: what --labels chooses by
    union: Callable[[Sequence[int]], np.ndarray] | None = None  # the voxels of these keys
    values: np.ndarray | None = None
    drawn_by: Author = "other"  # by its header
    has_contours: bool = False

    def voxels(self, keys: Sequence[int]) -> Image:
        """The union of these structures, or of these values."""
        return self.placed(self.union(keys) if self.union else np.isin(np.asarray(self.values), keys))

    @cached_property
    def present(self) -> list[int]:
        """The values other than 0 of a plain image."""
        return [] if self.values is None else np.unique(self.values[self.values != 0]).astype(int).tolist()


def open_labels(case: Case, file: Location, grid: Grid | None, value_names: Sequence[str] = ()) -> LabelFile:
    """Opens a file for `grid`, or for its own. `value_names` are those of a plain image's values 1, 2 and so on."""
    with readable(file):
        if grid and case.reviewed_digest and file.name.endswith(cropped.SUFFIX):
            return _open_reviewed(file, grid)
        if not is_raster(file):
            return _open_dicom(case, file, grid)
        raster = read_raster(file, as_labels=True)

    def placed(voxels: np.ndarray) -> Image:
        if grid is None:
            return Image(voxels, raster.sized_grid(case.spacing_mm))
        if raster.pixel_size_known:
            return aligned(Image(voxels, raster.sized_grid(case.spacing_mm)), grid, file)
        if voxels.shape != tuple(grid.shape):
            raise mismatch(raster.grid, grid, file)
        return Image(voxels, grid)

    notes = raster.header.get(NOTES_KEY, "")
    drawn_by: Author = (
        "other" if MODEL_NOTE not in notes else "model" if model_note(raster.values) in notes else "corrected"
    )
    segments = {
        int(found[1]): name for key, name in raster.header.items() if (found := re.match(r"Segment(\d+)_Name$", key))
    }
    if segments:
        numbers = {key: int(raster.header.get(f"Segment{key}_LabelValue", 1)) for key in sorted(segments)}
        return LabelFile(
            file,
            placed,
            {key: segments[key] for key in numbers},
            numbers,
            lambda keys: np.any([_slicer_segment(raster, key) for key in keys], axis=0),
            drawn_by=drawn_by,
        )
    values = _whole_numbers(_label_values(raster), raster.source)
    named = dict(enumerate(noted_names(notes) or value_names, 1))
    if len(named) == 1 and len(np.unique(values[values != 0])) < 2:  # 1 or 255, or whatever an editor made of it
        return LabelFile(file, placed, named, {1: 1}, lambda _: values != 0, values, drawn_by)
    named = named if named and values.max() <= len(named) else {}  # an editor keeps the note, whatever is added
    return LabelFile(file, placed, named, {key: key for key in named}, values=values, drawn_by=drawn_by)


def _open_reviewed(file: Location, grid: Grid) -> LabelFile:
    """Names that start with an underscore are the review's working data."""
    masks = {name: voxels for name, voxels in cropped.read_cropped(file).items() if not name.startswith("_")}
    names = dict(enumerate(masks, 1))
    return LabelFile(
        file,
        lambda voxels: Image(voxels, grid),
        names,
        {key: key for key in names},
        lambda keys: np.any([masks[names[key]] for key in keys], axis=0),
    )


def _open_dicom(case: Case, file: Location, grid: Grid | None) -> LabelFile:
    from prostaray.data.formats.dicom import labels as dicom
    from prostaray.data.formats.dicom.series import series_of

    is_on_dicom = case.image not in (file, case.mask) and not is_raster(case.image)
    labels = dicom.open_label_set(file, series_of(case) if is_on_dicom and grid else None)
    if grid is None:
        raise InputError(f"{file} is an RTSTRUCT or SEG, which needs its scan. List both in a case table.")
    names = dicom.structure_names(labels)
    return LabelFile(
        labels.location,
        lambda voxels: Image(voxels, grid),
        names,
        {number: number for number in names},
        lambda keys: dicom.label_voxels(labels, list(keys), grid),
        drawn_by=dicom.drawn_by(labels),
        has_contours=not dicom.is_segmentation(labels),
    )


def _slicer_segment(raster: Raster, key: int) -> np.ndarray:
    # Before Slicer 4.11, each segment had a layer of its own and no label value.
    layer, value = int(raster.header.get(f"Segment{key}_Layer", key)), raster.header.get(f"Segment{key}_LabelValue")
    if layer >= raster.values.shape[-1]:
        raise InputError(f"{raster.source} names a layer that it does not hold. Save it again from 3D Slicer.")
    return raster.values[..., layer] != 0 if value is None else raster.values[..., layer] == int(value)


def _whole_numbers(values: np.ndarray, source: str) -> np.ndarray:
    if values.dtype.kind != "f":
        return values
    values = np.nan_to_num(values, nan=0)
    if np.abs(values - np.round(values)).max() > LABEL_TOLERANCE:
        raise InputError(
            f"The mask {source} holds fractions, as a probability map or an interpolated mask does. "
            "Threshold it, or resample it with nearest neighbours."
        )
    return np.round(values)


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
