"""A block of the scan, sampled on a grid as the dense networks see it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from prostaray.geometry.sampling import Volume
from prostaray.models.augmentation import rotation_2d, upsampled
from prostaray.models.mr.extent import Extent

KNOTS, FIELD_KNOTS = (3, 4, 4), (3, 3, 3)
# The augmentation. Numbers are standard deviations unless they are named otherwise, and shifts are in half boxes.
WARP, TURN_RADIANS, SHEAR = 0.07, 0.18, (0.17, 0.07)
LOG_SWELLING, SWELLING_SLOPE, CORE_SHIFT = (-0.45, 0.9), 0.35, 0.12  # the first is a range
MOST_CUT = 0.3  # of each side of the field of view


@dataclass(frozen=True, eq=False)
class Box:
    """A block of the working frame, and the grid that it is sampled on."""

    centre_mm: np.ndarray
    half_mm: np.ndarray
    shape: tuple[int, ...]

    def points(self, device: torch.device, rng: np.random.Generator | None = None) -> tuple[np.ndarray, Tensor]:
        """Arguments for `Volume.on_slices`. With `rng`: turned, sheared, warped and mirrored at random."""
        reach = 1 - 1 / np.array(self.shape)
        knots = np.stack(np.meshgrid(*map(np.linspace, -reach, reach, KNOTS), indexing="ij"), -1)
        in_plane = knots[..., 1:]
        if rng is not None:
            in_plane = (in_plane + rng.normal(0, WARP, in_plane.shape)) * [1, rng.choice([-1, 1])]
            in_plane = in_plane @ rotation_2d(rng.normal(0, TURN_RADIANS)) + knots[..., :1] * rng.normal(0, SHEAR)
        depths = self.centre_mm[0] + self.half_mm[0] * np.linspace(-reach[0], reach[0], self.shape[0])
        return depths, upsampled(
            np.moveaxis(self.centre_mm[1:] + in_plane * self.half_mm[1:], -1, 0), self.shape, device
        )

    def holding(self, values: np.ndarray) -> Volume:
        """Values on the box's grid, as a volume."""
        spacing = 2 * self.half_mm / self.shape
        return Volume(values, spacing, self.centre_mm - self.half_mm + spacing / 2)


def swollen(depths: np.ndarray, in_plane: Tensor, gland: Extent, rng: np.random.Generator) -> tuple[np.ndarray, Tensor]:
    """Points that enlarge, shrink or shift the gland's core and leave its edge, as hyperplasia does.

    From a few cases, a network would otherwise learn where zones usually meet, and not what that looks like.
    """
    centre, radii = (in_plane.new_tensor(own[1:]).view(2, 1, 1, 1) for own in (gland.centre_mm, gland.radii_mm))
    along = in_plane.new_tensor((depths - gland.centre_mm[0]) / gland.radii_mm[0]).view(-1, 1, 1)
    offsets = (in_plane - centre) / radii
    core = (1 - offsets.square().sum(0) - along.square() / 2).clamp(min=0)
    swelling = (rng.uniform(*LOG_SWELLING) + rng.normal(0, SWELLING_SLOPE) * along).clamp(min=LOG_SWELLING[0])
    shift = in_plane.new_tensor(rng.normal(0, CORE_SHIFT, 2)).view(2, 1, 1, 1)
    return depths, centre + radii * (offsets * (-swelling * core).exp() + shift * core)


def field_of_view(shape: Sequence[int], rng: np.random.Generator, chance: float) -> np.ndarray:
    """Ones, with up to MOST_CUT of each side cut away by chance."""
    seen = np.zeros(shape, np.float32)
    cuts = (rng.uniform(0, MOST_CUT, (3, 2)) * (rng.random((3, 2)) < chance) * np.array(shape)[:, None]).astype(int)
    seen[tuple(slice(low, size - high) for (low, high), size in zip(cuts, shape, strict=True))] = 1
    return seen
