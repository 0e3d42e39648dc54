"""Random fields and intensity changes for a whole batch, seeded by numpy generators and computed on any device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from prostaray.geometry.sampling import as_floats

MOST_SHARPENING = 0.7
_NOISE_POOL = 1 << 22


@dataclass(frozen=True)
class Draws:
    """Random numbers with a first axis of rows. Each row has its own generator, so it is the same in any batch."""

    rngs: Sequence[np.random.Generator]
    device: torch.device

    def normal(self, deviation: Any, *shape: int) -> np.ndarray:
        """With a mean of zero."""
        return np.array([rng.standard_normal(shape) for rng in self.rngs]) * deviation

    def uniform(self, low: Any, high: Any, *shape: int) -> np.ndarray:
        """Between two limits."""
        return low + np.array([rng.random(shape) for rng in self.rngs]) * np.subtract(high, low)

    def chance(self, chance: float, *shape: int) -> np.ndarray:
        """True with this chance."""
        return self.uniform(0, 1, *shape) < chance

    def each(self, numbers: np.ndarray, like: Tensor) -> Tensor:
        """A number for each row, shaped to go with a batch."""
        return as_floats(numbers, self.device).view(-1, *[1] * (like.ndim - 1))

    def noise(self, like: Tensor, most: float) -> Tensor:
        """Gaussian noise of a deviation up to `most`. It is a stretch of fixed noise, which costs nothing to draw."""
        pool, count = _noise_pool(self.device), like[0].numel()
        if count >= _NOISE_POOL:
            pool = pool.repeat(count // _NOISE_POOL + 1)
        starts = self.uniform(0, len(pool) - count).astype(int)
        noise = torch.stack([pool[start : start + count] for start in starts]).view(like.shape)
        return noise.mul_(self.each(self.uniform(0, most), like))


@cache
def _ramps(knots: int, size: int, device: torch.device) -> Tensor:
    return F.interpolate(torch.eye(knots, device=device)[None], size, mode="linear", align_corners=True)[0]


def upsampled(knots: np.ndarray, shape: Sequence[int], device: torch.device) -> Tensor:
    """Linear interpolation of the last axes to `shape`, an axis at a time: ten times as fast as F.interpolate."""
    field = as_floats(knots, device)
    for size in shape:
        field = field.movedim(-len(shape), -1) @ _ramps(field.shape[-len(shape)], size, device)
    return field


@cache
def _noise_pool(device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(_NOISE_POOL, np.float32)).to(device)


def blurred_or_sharpened(slices: Tensor, draws: Draws, chance: float) -> Tensor:
    """Mixes each row's slices with their 3 x 3 mean, by a random share that may be negative."""
    padded = F.pad(slices, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    shares = draws.uniform(-MOST_SHARPENING, 1) * draws.chance(chance)
    return slices.lerp((rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9, draws.each(shares, slices))


def rotations_2d(angles: np.ndarray) -> np.ndarray:
    """The matrix of a rotation by each angle, in radians."""
    return np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
