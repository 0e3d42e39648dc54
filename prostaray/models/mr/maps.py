"""The probability and certainty maps of an MR result."""

import numpy as np
from scipy import ndimage

from prostaray.geometry.mesh import icosphere
from prostaray.geometry.sampling import Volume

CELL_MM, BAND_MM = 2.0, 2.5
LEAST_COVER = 0.15  # of the usual on the surface, where the band ends


def certainty_around(vertices: np.ndarray, spreads_mm: np.ndarray) -> Volume:
    """One over the boundary network's expected error at each triangle, in a band around the surface."""
    centres = icosphere().centring @ vertices
    origin_mm = centres.min(0) - 3 * BAND_MM
    cells = tuple(np.rint((centres - origin_mm) / CELL_MM).astype(int).T)
    sums = np.zeros((2, *(np.max(cells, axis=1) + round(3 * BAND_MM / CELL_MM) + 1)), np.float32)
    np.add.at(sums[0], cells, 1)
    np.add.at(sums[1], cells, 1 / spreads_mm)
    cover, total = ndimage.gaussian_filter(sums, BAND_MM / CELL_MM, mode="constant", axes=(1, 2, 3))
    in_band = cover > LEAST_COVER * np.median(cover[cells])
    return Volume(total * in_band / np.maximum(cover, 1e-9), np.full(3, CELL_MM), origin_mm)
