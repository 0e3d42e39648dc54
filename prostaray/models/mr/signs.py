"""Numbers that tell how far a surface can be trusted. Higher is worse, and a single fold has them all."""

import numpy as np
from scipy import ndimage

from prostaray.geometry.mesh import icosphere
from prostaray.geometry.sampling import Volume
from prostaray.models.mr.extent import Extent

WORDS = {
    "mirror": "the mirrored scan gives another outline",
    "softness": "the network is unsure of the outline",
    "wavering": "a second look gave another outline",
    "mismatch": "the locator sees the gland elsewhere",
    "correction": "the boundary network moved the surface far",
    "spread": "the boundary is unclear",
    "lopsided": "the mask is lopsided, as beside an implant",
}
Signs = dict[str, float]
BLANK_BELOW = 0.02  # of the gland's level


def softness(views: np.ndarray) -> float:
    """The logarithm of the share of its gland that a view, on average, expects to have wrong."""
    views = views.reshape(len(views), -1)
    return _log((np.minimum(views, 1 - views).sum(1) / (views.sum(1) + 1e-6)).mean(), 0.01)


def dense_signs(probabilities: np.ndarray, with_search: float, with_locator: float) -> Signs:
    """From the gland's probabilities as (fold, plain or mirrored, ...), and their mask's DSC with the earlier ones."""
    plain, mirrored = probabilities.reshape(len(probabilities), 2, -1).swapaxes(0, 1)
    return {
        "mirror": _log((np.abs(plain - mirrored).sum(1) / ((plain + mirrored).sum(1) + 1e-6)).mean(), 0.005),
        "softness": softness(np.concatenate([plain, mirrored])),
        "wavering": _log(max(1 - with_search, 0), 0.02),
        "mismatch": _log(max(1 - with_locator, 0), 0.03),
    }


def surface_signs(vertices: np.ndarray, first: np.ndarray, spreads_mm: np.ndarray) -> Signs:
    """From the surface, and the one that the boundary network started from."""
    sphere = icosphere()
    radius_mm = (max(sphere.volume(vertices), 1) * 3 / 4 / np.pi) ** (1 / 3)
    lengths = np.linalg.norm(vertices - vertices.mean(0), axis=1)
    opposite = (sphere.directions @ (sphere.directions * [1, 1, -1]).T).argmax(1)
    return {
        "correction": _log(np.linalg.norm(vertices - first, axis=1).mean() / radius_mm, 0.005),
        "spread": _log(spreads_mm.mean() / radius_mm),
        "lopsided": _log(np.abs(lengths - lengths[opposite]).mean() / radius_mm, 0.02),
    }


def look_of(image: Volume, gland: Extent) -> tuple[float, float]:
    """What sets diffusion and fat-suppressed scans apart from a T2, whose fat is bright and full of detail.

    These are the share of the gland's surroundings that is blank, and how dull and blurred those are.
    """
    centre_mm, radii_mm = gland.centre_mm, gland.radii_mm
    around = np.asarray(image.cropped(*(centre_mm + sign * radii_mm * [0.6, 2, 2] for sign in (-1, 1))).values)
    inside = float(np.median(image.cropped(centre_mm - radii_mm / 2, centre_mm + radii_mm / 2).values)) + 1e-6
    smooth = [ndimage.gaussian_filter(around, pixels, truncate=2.5, axes=(1, 2)) for pixels in (1, 2, 4, 12)]
    level = smooth[3] + 0.1 * inside
    fine, coarse = (((one - other) / level).std() + 1e-6 for one, other in ((around, smooth[0]), smooth[1:3]))
    brightness = np.quantile(around, 0.9) / inside
    return float((around < BLANK_BELOW * inside).mean()), -_log(fine / coarse * brightness, 1e-6)


def _log(value: float | np.floating, floor: float = 0) -> float:
    return float(np.log(value + floor))
