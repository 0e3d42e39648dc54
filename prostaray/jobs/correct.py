"""Correct a mask by points on the true outline, as a click in `review` does."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from prostaray.data.cases import Case
from prostaray.data.formats.alignment import aligned
from prostaray.data.formats.images.itk import NOTES_KEY, from_itk, to_itk
from prostaray.data.formats.images.writing import EDITED_NOTE, MODEL_NOTE
from prostaray.data.formats.scans import scan_of
from prostaray.errors import InputError
from prostaray.geometry.clicks import POINTS_FOR_A_START, through_points
from prostaray.geometry.guidance import Guidance
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.metrics import dice
from prostaray.jobs.loaded_model import LoadedModel, open_model, with_channels_of
from prostaray.storage.hashes import digest
from prostaray.storage.location import Address, Location

if TYPE_CHECKING:
    from prostaray.runs.model_files import Model

MOST_POINTS = 200
MIN_AGREEMENT = 0.5  # a model that sees the gland elsewhere is no guide
_last_seen: dict[str, tuple[np.ndarray, Guidance]] = {}  # as one scan is mostly corrected several times


def correct(
    scan: sitk.Image,
    mask: sitk.Image,
    points_mm: Sequence[Sequence[float]] | np.ndarray,
    *,
    model: Address | LoadedModel | None = None,
) -> sitk.Image:
    """Returns the mask as 0 and 1 on the scan's grid, with its surface moved through these LPS points.

    What `model` sees in the scan guides the surface between them. By default that is the packaged model, for a volume.
    """
    if not (isinstance(scan, sitk.Image) and isinstance(mask, sitk.Image)):
        raise InputError("The scan and the mask must be SimpleITK images. Open files with prostaray.read.")
    raster, labels = from_itk(scan), from_itk(mask, is_colour=False)
    if labels.values.shape[-1] > 1 or len(np.unique(labels.values[labels.values != 0])) > 1:
        raise InputError("The mask holds several labels. Give the gland alone, as in `mask > 0`.")
    gland = aligned(Image(labels.values[..., 0] != 0, labels.grid), raster.grid, "that was given")
    points = checked_points(points_mm, gland.grid)
    if not gland.voxels.any() and 0 < len(points) < POINTS_FOR_A_START:
        raise InputError(f"The mask is empty. Give at least {POINTS_FOR_A_START} points, all around the gland.")
    guidance = None
    if len(points) and (model or (gland.grid.slice_step_known and min(gland.grid.shape) > 2)):
        guide = open_model(model) if model else _packaged()
        case = with_channels_of(guide, Case("", "", Location.parse("image")))
        own, guidance = _seen(guide, scan_of(case, from_itk(scan, is_colour=not case.channels)).image)
        guidance = guidance if dice(own, gland.voxels) >= MIN_AGREEMENT else None
    return to_itk(Image(through_points(gland, points, guidance), gland.grid), EDITED_NOTE if _is_ours(mask) else "")


def checked_points(points_mm: Sequence[Sequence[float]] | np.ndarray, grid: Grid) -> np.ndarray:
    """The points as rows of x, y and z. Those of a 2D image may lack z."""
    try:
        points = np.array(points_mm, float, ndmin=2) if len(points_mm) else np.zeros((0, 3))
    except (TypeError, ValueError):
        points = np.zeros((0, 0))
    if points.shape[1:] == (2,) and grid.stored_as_2d:
        points = np.c_[points, np.zeros(len(points))]
    if points.shape[1:] != (3,) or not np.isfinite(points).all() or len(points) > MOST_POINTS:
        raise InputError(f"Give at most {MOST_POINTS} points, each as x, y and z in LPS millimetres.")
    indices = grid.to_index(points)
    if (outside := ((indices < -0.501) | (indices > np.subtract(grid.shape, 0.499))).any(1)).any():
        raise InputError(
            f"The point {tuple(points[outside][0].round(1).tolist())} lies outside the scan. Give LPS millimetres, as "
            "SimpleITK's TransformContinuousIndexToPhysicalPoint does, and not RAS or indices."
        )
    return points


@lru_cache(1)
def _packaged() -> "Model":
    return open_model(None)


def _seen(model: "Model", image: Image) -> tuple[np.ndarray, Guidance]:
    grid = image.grid
    key = digest(
        model.fingerprint, image.digest(), image.layer_digests(), [grid.spacing_mm.tolist(), grid.axes.tolist()]
    )
    if (seen := _last_seen.get(key)) is None:
        (result,) = model.segmenter.segment([image], maps=True)
        assert result.probability is not None and result.certainty is not None
        _last_seen.clear()
        seen = _last_seen[key] = result.mask.voxels, Guidance.of(result.probability, result.certainty)
    return seen


def _is_ours(mask: sitk.Image) -> bool:
    return mask.HasMetaDataKey("needs_review") or (
        mask.HasMetaDataKey(NOTES_KEY) and MODEL_NOTE in mask.GetMetaData(NOTES_KEY)
    )
