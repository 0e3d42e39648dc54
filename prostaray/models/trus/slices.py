"""Slices as the networks see them: upright, with square pixels of the model's size, and on a common grey scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prostaray.errors import InputError
from prostaray.geometry.image import AXIAL_AXES, Image
from prostaray.geometry.metrics import bounding_box
from prostaray.geometry.sampling import resized
from prostaray.models.trus.settings import Sweep, TrusSettings
from prostaray.models.trus.specification import TrusSpecification

# A large gland fills this share of the training window.
GLAND_SHARE = 0.5
CLOSE_GLAND_SHARE, LEAST_SPAN_PIXELS = 0.62, 12  # any gland fills this share of the second pass's window
MAX_WORKING_PIXELS = 2048


def upright(image: Image, sweep: Sweep = "auto") -> Image:
    """Slices from the base to the apex. A volume of axial slices in a patient frame is turned to the axial view."""
    grid, axes = image.grid, image.grid.axes.copy()
    axial = grid.reordering_to(AXIAL_AXES)[0][0]
    sliced_across = grid.shape[0] > 1 and grid.spacing_mm[axial] > 1.2 * grid.spacing_mm[0]
    if grid.in_patient_frame and (axial == 0 or sliced_across):
        axes = AXIAL_AXES * [-1, 1, 1]
        if sweep != "auto":
            axes[:, 0] = grid.axes[:, axial]
    if sweep == "apex_first":
        axes[:, 0] *= -1
    return image.reordered(axes)


def joined(parts: Sequence[Image]) -> list[Image]:
    """A sweep's upright parts as one stack, if they are alike in size and in their layers."""
    first = parts[0]
    if len({(one.grid.shape[1:], *one.grid.spacing_mm[1:].round(4), *one.layers) for one in parts}) > 1:
        return list(parts)
    voxels = np.concatenate([one.voxels for one in parts])
    layers = {name: np.concatenate([one.layers[name] for one in parts]) for name in first.layers}
    return [Image(voxels, replace(first.grid, shape=voxels.shape), layers)]


def _extent_mm(image: Image) -> np.ndarray:
    return image.grid.spacing_mm[1:] * image.grid.shape[1:]


def working_shape(extent_mm: np.ndarray, pixel_mm: float) -> tuple[int, ...]:
    """An image's shape in the model's pixels. One that is far too small or large is refused."""
    shape = np.rint(extent_mm / pixel_mm).astype(int)
    if shape.min() < 8 or shape.max() > MAX_WORKING_PIXELS:
        raise InputError(
            f"it is {extent_mm[1]:.4g} x {extent_mm[0]:.4g} mm, and this model takes {8 * pixel_mm:.3g} to "
            f"{MAX_WORKING_PIXELS * pixel_mm:.4g} mm. Check its pixel size (--spacing-mm, or the spacing_mm column)."
        )
    return tuple(shape)


def working_pixels(image: Image, pixel_mm: float, grey_percentiles: tuple[float, float]) -> Tensor:
    """An upright image's slices, from 0 to about 1. One scale serves a volume, so faint slices stay faint."""
    pixels = resized(torch.tensor(image.voxels), working_shape(_extent_mm(image), pixel_mm))
    low, high = np.percentile(pixels[:, ::2, ::2].numpy(), grey_percentiles)
    return ((pixels - low) / max(high - low, 1e-30)).clamp(0, 2)


def window(pixels: Tensor, centre: np.ndarray, size: int) -> tuple[Tensor, np.ndarray]:
    """A square around `centre` and its corner. It stays inside the image where it can, and is padded where not."""
    shape = np.array(pixels.shape[-2:])
    corner = np.where(shape > size, np.clip(np.rint(centre - size / 2), 0, shape - size), (shape - size) // 2).astype(
        int
    )
    after = corner + size - shape
    return F.pad(pixels, (-corner[1], after[1], -corner[0], after[0])), corner


def close_view(gland: np.ndarray) -> np.ndarray | None:
    """The centre and the sides, in pixels, of the window that is scaled to a sweep's gland. None without a gland."""
    if not gland.any():
        return None
    ends = np.array([(side.start, side.stop) for side in bounding_box(gland)[1:]]).T
    spans = np.maximum(ends[1] - ends[0], LEAST_SPAN_PIXELS)
    # Halfway between a square and the gland's own proportions.
    return np.stack([ends.mean(0), np.sqrt(spans * spans.max()) / CLOSE_GLAND_SHARE])


@dataclass(frozen=True, eq=False)
class MaskSize:
    """How large a case's image and gland are."""

    slices: int
    pixel_mm: float
    extent_mm: np.ndarray
    gland_mm: float


def size_of(image: Image, mask: Image, specification: TrusSpecification) -> MaskSize:
    """Measures a case, from which the networks' pixel size is chosen before any example can be made."""
    if image.layers:
        raise InputError(
            f"the ultrasound method takes one channel, not {', '.join(image.layers)} too. Choose one with --channel."
        )
    mask = upright(Image(np.any([mask.voxels, *mask.layers.values()], axis=0), mask.grid))  # the window holds them all
    spacing = mask.grid.spacing_mm[1:]
    spans = np.array([np.count_nonzero(mask.voxels.any(others)) for others in ((0, 2), (0, 1))])
    return MaskSize(
        len(mask.voxels),
        float(spacing.min()),
        _extent_mm(mask),
        float((spans * spacing).max()),
    )


def choose_pixel_mm(sizes: Sequence[MaskSize], size: int) -> float:
    """The window holds a large gland with room around it, or the whole image. No finer than the data."""
    around_gland = np.percentile([case.gland_mm for case in sizes], 90) / GLAND_SHARE
    window_mm = min(around_gland, np.median([case.extent_mm.max() for case in sizes]))
    return float(max(window_mm / size, np.median([case.pixel_mm for case in sizes])))


@dataclass(frozen=True, eq=False)
class Example:
    """One training slice, in working pixels."""

    number: int  # its row in the affinity matrix
    subject: int
    pixels: np.ndarray
    mask: np.ndarray  # 0 to 255
    centre: np.ndarray  # of the whole sweep's gland, in pixels
    thumbnail: np.ndarray
    structures: Mapping[str, np.ndarray] = field(default_factory=dict)  # those that are labelled, as `mask`
    close_view: np.ndarray | None = None


def examples_of(
    image: Image,
    mask: Image,
    first: int,
    subject: int,
    settings: TrusSettings,
    specification: TrusSpecification = TrusSpecification(),
) -> list[Example]:
    """One for each slice of an upright image, numbered from `first`."""
    assert settings.network.pixel_mm
    pixels, thumbnail = (
        working_pixels(image, settings.network.pixel_mm, specification.grey_percentiles),
        settings.affinity.size,
    )
    masks = resized(torch.tensor(mask.voxels, dtype=torch.float32), pixels.shape[1:]).numpy()
    inside = np.argwhere(masks > 0.5)[:, 1:]
    centre = inside.mean(0) + 0.5 if len(inside) else np.array(pixels.shape[1:]) / 2
    thumbnails = resized(window(pixels, centre, settings.network.window)[0], (thumbnail, thumbnail)).half().numpy()
    layers = {
        name: resized(torch.tensor(own, dtype=torch.float32), pixels.shape[1:]).numpy()
        for name, own in mask.layers.items()
    }
    stored, view = pixels.half().numpy(), close_view(masks > 0.5)
    return [
        Example(
            first + i,
            subject,
            stored[i],
            _as_bytes(masks[i]),
            centre,
            thumbnails[i],
            {name: _as_bytes(own[i]) for name, own in layers.items()},
            view,
        )
        for i in range(len(stored))
    ]


def _as_bytes(shares: np.ndarray) -> np.ndarray:
    return np.rint(shares * 255).astype(np.uint8)
