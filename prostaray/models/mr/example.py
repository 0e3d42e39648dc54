"""What training keeps of a labelled MR scan."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from prostaray.geometry.sampling import Volume
from prostaray.models.mr.extent import Extent


@dataclass(frozen=True, eq=False)
class Example:
    """The scan and its mask on both working grids, and the mesh that was fitted to the mask."""

    fine: Volume  # only around the gland
    mask: Volume
    coarse: Volume
    coarse_mask: Volume
    extent: Extent
    vertices: np.ndarray  # the reference mesh
    centres: np.ndarray
    normals: np.ndarray
    intensity: tuple[float, float]
    edges: np.ndarray  # edge directions around the gland, for the Hough table
    channels: Mapping[str, Volume]  # the further ones, as `fine`
    structures: Mapping[str, Volume]  # those that are labelled, from 0 to 255
    reaches: Mapping[str, np.ndarray]  # of those that are not empty: how far from the gland's centre, in box units
