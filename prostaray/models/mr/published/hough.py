"""The 3D generalised Hough transform, over position and scale.

Every edge near the gland votes, not only those on its boundary, with the log-likelihood ratio of finding an edge of
that direction at that offset. Summing the votes is a cross-correlation, done by FFT.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft, ndimage

from prostaray.geometry.mesh import icosphere
from prostaray.geometry.sampling import Volume
from prostaray.models.mr.extent import Extent
from prostaray.models.mr.specification import Hough

DIRECTIONS = icosphere(0).directions
LIKE_SIZE, LIKE_PLACE = 1.4, 0.6  # a ratio, and a distance in radii
NO_EDGE, UNSEEN = len(DIRECTIONS), len(DIRECTIONS) + 1


def _edge_directions(
    contrast: Volume, first_mm: np.ndarray, cell_mm: float, shape: Sequence[int], min_edge: float
) -> np.ndarray:
    smooth = ndimage.gaussian_filter(np.asarray(contrast.values, np.float32), 0.5 * cell_mm / contrast.spacing_mm)
    cells = np.moveaxis(np.indices(shape), 0, -1) * cell_mm + first_mm
    values = Volume(smooth, contrast.spacing_mm, contrast.origin_mm).at(cells)
    gradient = np.stack(np.gradient(values.numpy()), -1)
    classes = np.where(np.linalg.norm(gradient, axis=-1) > min_edge, (gradient @ DIRECTIONS.T).argmax(-1), NO_EDGE)
    index = (cells - contrast.origin_mm) / contrast.spacing_mm
    return np.where(((index > -0.5) & (index < contrast.shape - 0.5)).all(-1), classes, UNSEEN).astype(np.uint8)


def edges_around(contrast: Volume, gland: Extent, hough: Hough) -> np.ndarray:
    """The edge directions around a training gland, on a grid scaled to it."""
    cell_mm = gland.radius_mm / hough.cells_per_radius
    return _edge_directions(
        contrast,
        gland.centre_mm - hough.reach_cells * cell_mm,
        cell_mm,
        [2 * hough.reach_cells + 1] * 3,
        hough.min_edge,
    )


def build_table(edges: Sequence[np.ndarray]) -> np.ndarray:
    """(direction or no edge, offset) votes, from `edges_around` each training gland."""
    counts = np.zeros((UNSEEN, *edges[0].shape))
    for classes in edges:
        counts += classes == np.arange(UNSEEN)[:, None, None, None]
    background = (counts.sum((1, 2, 3), keepdims=True) + 1) / (counts.sum() + UNSEEN)
    counts = ndimage.gaussian_filter(counts, (0, 0.7, 0.7, 0.7)) + 0.1 * len(edges) * background
    return np.log(counts / counts.sum(0) / background).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Peak:
    """A place and a size that many edges vote for."""

    votes: float
    centre_mm: np.ndarray
    radius_mm: float

    def is_like(self, other: "Peak") -> bool:
        """Whether adaptation would take both to the same place."""
        small, large = sorted((self.radius_mm, other.radius_mm))
        return large < LIKE_SIZE * small and math.dist(self.centre_mm, other.centre_mm) < LIKE_PLACE * large


def peaks(contrast: Volume, table: np.ndarray, hough: Hough) -> list[Peak]:
    """Distinct peaks: each size's highest, and then its next. A gland of an unusual size gets few votes."""
    by_size = [_at(radius, contrast, table, hough) for radius in np.geomspace(*hough.radii_mm, hough.scales)]
    kept: list[Peak] = []
    for rank in zip_longest(*by_size):
        for peak in sorted(filter(None, rank), key=lambda peak: -peak.votes):
            kept += [] if any(map(peak.is_like, kept)) else [peak]
    return kept[: hough.peaks]


def _at(radius_mm: float, contrast: Volume, table: np.ndarray, hough: Hough) -> list[Peak]:
    kernel, cell_mm = torch.as_tensor(table).float().flip(1, 2, 3), radius_mm / hough.cells_per_radius
    shape = np.maximum((contrast.shape - 1) * contrast.spacing_mm // cell_mm + 1, 2).astype(int)
    classes = torch.as_tensor(_edge_directions(contrast, contrast.origin_mm, cell_mm, shape.tolist(), hough.min_edge))
    voters = F.one_hot(classes.long(), UNSEEN + 1).movedim(-1, 0)[:UNSEEN].float()
    size = [fft.next_fast_len(int(max(n + hough.reach_cells, kernel.shape[1])), real=True) for n in shape]
    spectrum = (torch.fft.rfftn(voters, size) * torch.fft.rfftn(kernel, size)).sum(0)
    inside = tuple(slice(hough.reach_cells, hough.reach_cells + n) for n in shape)
    votes = torch.fft.irfftn(spectrum, size)[inside].numpy()
    # At the scan's edge few edges vote, for or against.
    margins = np.minimum(round(hough.margin_radii * hough.cells_per_radius), (shape - 1) // 3)
    votes = votes[tuple(map(slice, margins, shape - margins))]
    cells = np.argwhere(votes == ndimage.maximum_filter(votes, 3))
    cells = cells[np.argsort(-votes[tuple(cells.T)], kind="stable")[: hough.peaks]]
    first_mm = contrast.origin_mm + cell_mm * margins
    return [Peak(float(votes[tuple(cell)]), first_mm + cell_mm * cell, float(radius_mm)) for cell in cells]
