"""Whether the coarse detector agrees with a surface, which tells a good start from one on another organ."""

from collections.abc import Callable

import numpy as np

from prostaray.geometry.mesh import icosphere
from prostaray.geometry.sampling import Volume
from prostaray.models.mr.surface.search import Detections

OFFSET_MM = 5.0


def misfit_mm(image: Volume, vertices: np.ndarray, detect: Callable[[np.ndarray], Detections]) -> float:
    """The mean error with which the detector points back to the surface, from a shrunken and a swollen copy.

    On the surface itself it would say zero wherever it sees nothing. What lies outside the scan counts as missed.
    """
    sphere, centre = icosphere(), vertices.mean(0)
    radius_mm, errors_mm = (max(sphere.volume(vertices), 1) * 3 / 4 / np.pi) ** (1 / 3), []
    for offset_mm in (-min(OFFSET_MM, radius_mm / 2), OFFSET_MM):
        found = detect(centre + (vertices - centre) * (1 + offset_mm / radius_mm))
        back_mm = ((sphere.centring @ vertices - found.centres) * found.normals).sum(1)
        errors_mm.append(np.abs(found.distances.mean(0) - back_mm).mean())
    indices = (vertices - image.origin_mm) / image.spacing_mm
    return float(np.mean(errors_mm) + OFFSET_MM * ((indices < -0.5) | (indices > image.shape - 0.5)).any(1).mean())
