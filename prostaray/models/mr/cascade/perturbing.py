"""Boxes that are turned, tilted, warped, mirrored and cut at random, for a whole batch at once."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from prostaray.geometry.sampling import CPU, as_floats
from prostaray.models.augmentation import Draws, rotations_2d, upsampled
from prostaray.models.mr.extent import Extent

# The geometry is worked out at the knots alone, and interpolated between them.
KNOTS, WARP_KNOTS, FIELD_KNOTS = (7, 13, 13), (3, 4, 4), (3, 3, 3)
# Numbers are standard deviations unless they are named otherwise, and shifts are in half boxes.
WARP, TURN_RADIANS, SHEAR, TILT = 0.07, 0.18, (0.17, 0.07), (0.1, 0.04)
LOG_SWELLING, SWELLING_SLOPE, CORE_SHIFT = (-0.45, 0.9), 0.35, 0.12  # the first is a range
MOST_CUT = 0.3  # of each side of the field of view


def perturbed_knots(centres_mm: np.ndarray, halves_mm: np.ndarray, shape: Sequence[int], draws: Draws) -> np.ndarray:
    """Each row's box as (row, 3, *KNOTS) millimetres, from its first voxel's centre to its last one's."""
    reach = 1 - 1 / np.array(shape)
    along, *across = np.meshgrid(*map(np.linspace, -reach, reach, KNOTS), indexing="ij")
    in_plane = np.array(across) + upsampled(draws.normal(WARP, 2, *WARP_KNOTS), KNOTS, CPU).numpy()
    maps = rotations_2d(draws.normal(TURN_RADIANS))
    maps[..., 1] *= np.where(draws.chance(0.5, 1), -1, 1)
    in_plane = np.einsum("nij,nj...->ni...", maps, in_plane) + _at_knots(draws.normal(SHEAR, 2)) * along
    along = along + (_at_knots(draws.normal(TILT, 2)) * in_plane).sum(1, keepdims=True)
    return _at_knots(centres_mm) + np.concatenate([along, in_plane], 1) * _at_knots(halves_mm)


def swollen(knots_mm: np.ndarray, glands: Sequence[Extent], draws: Draws) -> np.ndarray:
    """Knots that enlarge, shrink or shift each gland's core and leave its edge, as hyperplasia does.

    From a few cases, a network would otherwise learn where zones usually meet, and not what that looks like.
    """
    centres, radii = (_at_knots(np.array([getattr(own, name) for own in glands])) for name in ("centre_mm", "radii_mm"))
    along, offsets = np.split((knots_mm - centres) / radii, [1], axis=1)
    core = np.maximum(1 - (offsets**2).sum(1, keepdims=True) - along**2 / 2, 0)
    swelling = _at_knots(draws.uniform(*LOG_SWELLING, 1)) + _at_knots(draws.normal(SWELLING_SLOPE, 1)) * along
    moved = offsets * np.exp(-swelling.clip(min=LOG_SWELLING[0]) * core) + _at_knots(draws.normal(CORE_SHIFT, 2)) * core
    return centres + radii * np.concatenate([along, moved], 1)


def fields_of_view(shape: Sequence[int], draws: Draws, chance: float) -> Tensor:
    """Ones, with up to MOST_CUT of each side cut away by chance."""
    cuts = draws.uniform(0, MOST_CUT, 3, 2) * draws.chance(chance, 3, 2)
    places = [(np.arange(size) + 0.5) / size for size in shape]
    z, y, x = (
        as_floats((own > cuts[:, axis, :1]) & (own < 1 - cuts[:, axis, 1:]), draws.device)
        for axis, own in enumerate(places)
    )
    return z[:, :, None, None] * (y[:, None, :, None] * x[:, None, None])


def _at_knots(values: np.ndarray) -> np.ndarray:
    return values[..., None, None, None]
