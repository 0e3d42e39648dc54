"""Stack a series' frames by their positions, and refuse it if they do not make a regular volume."""

from dataclasses import replace

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut

from prostaray.data.formats.alignment import start_on
from prostaray.data.formats.dicom.files import Instance, parsing
from prostaray.data.formats.dicom.series import Series
from prostaray.data.formats.images.limits import check_physical_size, check_voxel_count
from prostaray.data.formats.images.rasters import Raster, picture_grid
from prostaray.errors import InputError
from prostaray.geometry.image import Grid

SAME_POSITION_MM = 0.01
MISSING_SLICE_RATIO = 1.5
CENTIMETRES = 3  # Physical Units X Direction
TISSUE_2D = 1  # Region Spatial Format

Frame = tuple[Instance, int]


def read_series(series: Series) -> Raster:
    """Decodes a series into one volume."""
    source = f"{series.folder} ({series.label})" if len(series.files) > 1 else str(series.files[0])
    with parsing(source):
        frames, grid = ordered_frames(series)
        pixel_size_known = grid is not None
        if grid is None:
            pixel_mm = _pixel_mm(frames[0][0])
            pixel_size_known = pixel_mm is not None
            grid = picture_grid((len(frames), int(series.header.Rows), int(series.header.Columns)), pixel_mm or (1, 1))
        if pixel_size_known:
            check_physical_size(grid, source)
        decoded = {instance: _values(instance) for instance in dict.fromkeys(instance for instance, _ in frames)}
        values = np.stack([decoded[instance][index] for instance, index in frames])
    return Raster(values, grid, source, pixel_size_known, colour=values.shape[-1] > 1)


def ordered_frames(series: Series) -> tuple[list[Frame], Grid | None]:
    """The frames in the order of the grid's slices. There is no grid for frames without a place in the patient."""
    source = f"{series.folder} ({series.label})"
    instances = _instances(series, source)
    count = sum(instance.frame_count for instance in instances)
    frames = [(instance, index) for instance in instances for index in range(instance.frame_count)]
    planes = []
    for instance, index in frames:
        with parsing(instance.location):
            plane = instance.plane(index)
        if plane is None and len(instances) == 1:
            return frames, None
        if plane is None:
            raise InputError(f"{instance.location} does not say where its slice lies. Export the series again.")
        planes.append(plane)
    positions_mm = np.array([plane.origin_mm for plane in planes]) @ planes[0].axes[:, 0]
    order = np.argsort(positions_mm)
    grid = planes[order[0]]
    if any(plane.shape != grid.shape or not np.allclose(plane.axes, grid.axes, atol=0.01) for plane in planes):
        raise InputError(f"The slices of {source} differ in size or orientation. Keep only the scan's own.")
    if count > 1:
        step_mm = _step_mm(positions_mm[order], instances[0], source)
        grid = replace(
            grid,
            shape=(count, *grid.shape[1:]),
            spacing_mm=np.array([step_mm, *grid.spacing_mm[1:]]),
            slice_step_known=True,
        )
    for slice_index, plane_index in enumerate(order):
        start = start_on(planes[plane_index], grid)
        if start is None or tuple(start) != (slice_index, 0, 0):
            raise InputError(
                f"The slice of {source} at {positions_mm[plane_index]:.2f} mm is out of line: the slices are unevenly "
                "spaced, sheared or of mixed pixel sizes. Resample the series onto a regular grid."
            )
    return [frames[index] for index in order], grid


def _instances(series: Series, source: str) -> list[Instance]:
    """Held against the limit by the first header before any is read, and by all headers before any is decoded."""
    size = int(series.header.Rows), int(series.header.Columns)
    check_voxel_count((len(series.files) - 1 + series.first.frame_count, *size), source)
    check_voxel_count((sum(instance.frame_count for instance in series.instances), *size), source)
    return series.instances


def _step_mm(positions_mm: np.ndarray, first: Instance, source: str) -> float:
    steps_mm = np.diff(positions_mm)
    if (repeated := positions_mm[1:][steps_mm < SAME_POSITION_MM]).size:
        listed = ", ".join(f"{position:.2f}" for position in np.unique(repeated.round(2))[:5])
        raise InputError(
            f"{source} has duplicate slices at {listed} mm. Remove the copies; if it holds several echoes or "
            "time points, export one."
        )
    # Were every second slice lost, only the header would know.
    stated_mm = [
        abs(float(first.value(keyword, "PixelMeasuresSequence") or 0))
        for keyword in ("SpacingBetweenSlices", "SliceThickness")
    ]
    usual_mm = float(np.quantile(steps_mm, 0.25, method="lower"))
    if stated_mm[0]:
        usual_mm = min(usual_mm, max(stated_mm))
    if (gaps := np.flatnonzero(steps_mm > MISSING_SLICE_RATIO * usual_mm)).size:
        listed = ", ".join(f"{positions_mm[gap]:.2f} and {positions_mm[gap + 1]:.2f} mm" for gap in gaps[:5])
        raise InputError(
            f"{source} has missing slices between {listed}, where the step is {usual_mm:.2f} mm. "
            "Export the whole series again."
        )
    return float(steps_mm.mean())


def _pixel_mm(instance: Instance) -> tuple[float, float] | None:
    sizes = {
        (abs(region.PhysicalDeltaY) * 10, abs(region.PhysicalDeltaX) * 10)
        for region in instance.header.get("SequenceOfUltrasoundRegions") or []
        if _shows_tissue(region)
    }
    if len(sizes) > 1 and not np.allclose(list(sizes), min(sizes), rtol=1e-3):
        return None
    stated = min(sizes, default=None) or instance.value("PixelSpacing", "PixelMeasuresSequence")
    return (float(stated[0]), float(stated[1])) if stated else None


def _shows_tissue(region: Dataset) -> bool:
    """Traces and Doppler spectra are regions too, but run in seconds."""
    units = {region.get("PhysicalUnitsXDirection"), region.get("PhysicalUnitsYDirection")}
    is_2d = region.get("RegionSpatialFormat", TISSUE_2D) == TISSUE_2D
    return is_2d and units == {CENTIMETRES} and bool(region.get("PhysicalDeltaX") and region.get("PhysicalDeltaY"))


def _values(instance: Instance) -> np.ndarray:
    with parsing(instance.location):
        stored = instance.pixels()
        photometric = instance.header.get("PhotometricInterpretation")
        if photometric == "PALETTE COLOR":
            return apply_color_lut(stored[..., 0], instance.header)
        if stored.shape[-1] > 1:
            return stored
        values = stored.astype(np.float32)
        for index, frame in enumerate(values):
            frame *= float(instance.value("RescaleSlope", "PixelValueTransformationSequence", index) or 1)
            frame += float(instance.value("RescaleIntercept", "PixelValueTransformationSequence", index) or 0)
        return 2 ** int(instance.header.BitsStored) - 1 - values if photometric == "MONOCHROME1" else values
