"""A gland and the structures within it: fill what was cut out of it, and make zones follow it."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage

from prostaray.geometry.metrics import Spacing, bounding_box


def with_cut_outs(gland: np.ndarray, structures: Iterable[np.ndarray]) -> np.ndarray:
    """The gland, with each part of these structures that lies mostly within its slices' convex hulls.

    Labels that cannot overlap leave a hole or a dent where a lesion or the urethra is.
    """
    filled = gland.copy()
    box = bounding_box(gland) if gland.any() else None
    for structure in structures:
        if box is None or not (outside := structure & ~gland)[box].any():
            continue
        from skimage.morphology import convex_hull_image

        hull = np.zeros_like(gland)
        for index in np.flatnonzero(outside.any((1, 2)) & gland.any((1, 2))):
            hull[index][box[1:]] = convex_hull_image(gland[index][box[1:]])
        own = bounding_box(outside)
        parts, _ = ndimage.label(outside[own])
        is_cut_out = np.bincount(parts.ravel(), hull[own].ravel()) > np.bincount(parts.ravel()) / 2
        filled[own] |= is_cut_out[parts] & outside[own] & hull[own]
    return filled


def tiling(gland: np.ndarray, zones: Sequence[np.ndarray], spacing_mm: Spacing) -> list[np.ndarray]:
    """The zones, cut to the gland and grown into whatever of it they lack."""
    if not (zoned := np.any(zones, axis=0)).any():
        return list(zones)
    box, tiles = bounding_box(gland | zoned), [np.zeros_like(gland) for _ in zones]
    nearest = ndimage.distance_transform_edt(~zoned[box], spacing_mm, return_distances=False, return_indices=True)
    for tile, zone in zip(tiles, zones, strict=True):
        tile[box] = zone[box][tuple(nearest)] & gland[box]
    return tiles
