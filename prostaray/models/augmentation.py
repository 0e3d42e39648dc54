"""Random fields and intensity changes, seeded by a numpy generator and computed on any device."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

MOST_SHARPENING = 0.7
_NOISE_POOL = 1 << 22


@cache
def _ramps(knots: int, size: int, device: torch.device) -> Tensor:
    return F.interpolate(torch.eye(knots, device=device)[None], size, mode="linear", align_corners=True)[0]


def upsampled(knots: np.ndarray, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Linear interpolation of (channel, *knots) to (channel, *shape), an axis at a time: ten times F.interpolate."""
    field = torch.as_tensor(knots, dtype=torch.float32, device=device)
    for size in shape:
        field = field.movedim(1, -1) @ _ramps(field.shape[1], size, device)
    return field


@cache
def _noise_pool(device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(_NOISE_POOL, np.float32)).to(device)


def noise_like(values: Tensor, rng: np.random.Generator) -> Tensor:
    """A random stretch of fixed Gaussian noise, which costs nothing to draw."""
    pool, count = _noise_pool(values.device), values.numel()
    if count >= _NOISE_POOL:
        pool = pool.repeat(count // _NOISE_POOL + 1)
    start = int(rng.integers(len(pool) - count))
    return pool[start : start + count].view(values.shape)


def blurred_or_sharpened(slices: Tensor, rng: np.random.Generator) -> Tensor:
    """Mixes slices with their 3 x 3 mean, by a random share that may be negative."""
    padded = F.pad(slices, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return slices.lerp((rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9, rng.uniform(-MOST_SHARPENING, 1))


def rotation_2d(angle: float) -> np.ndarray:
    """The matrix of a rotation by an angle in radians."""
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
