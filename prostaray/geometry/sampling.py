"""Reading volumes at points in millimetres, on any torch device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class Volume:
    """Values on a grid along the axes of a working frame. Points are (slice, row, column) millimetres."""

    values: np.ndarray | Tensor
    spacing_mm: np.ndarray
    origin_mm: np.ndarray

    @property
    def shape(self) -> np.ndarray:
        """The values' shape, as an array."""
        return np.array(self.values.shape)

    def to(self, device: torch.device) -> "Volume":
        """The same volume with its values on a device."""
        return replace(self, values=self.tensor(device))

    def tensor(self, device: torch.device) -> Tensor:
        """The values as float32 on a device."""
        return self.stored_tensor().to(device).float()

    def stored_tensor(self) -> Tensor:
        """The values as they are, without a copy."""
        # Arrays from Ray's object store are read-only, which from_numpy warns of; they are only ever read.
        return torch.from_dlpack(self.values) if isinstance(self.values, np.ndarray) else self.values

    def cropped(self, low_mm: np.ndarray, high_mm: np.ndarray) -> "Volume":
        """A copy of the part that covers this box."""
        low = np.clip(np.floor((low_mm - self.origin_mm) / self.spacing_mm), 0, self.shape - 1).astype(int)
        high = np.clip(np.ceil((high_mm - self.origin_mm) / self.spacing_mm), low, self.shape - 1).astype(int)
        values = self.values[tuple(slice(a, b + 1) for a, b in zip(low, high, strict=True))]
        return Volume(np.array(values), self.spacing_mm, self.origin_mm + low * self.spacing_mm)

    def resampled(self, spacing_mm: Sequence[float] | np.ndarray) -> "Volume":
        """About this spacing over the same extent, low-pass filtered. Slices are only ever merged, never made up."""
        shape = np.maximum(np.rint(self.shape * self.spacing_mm / spacing_mm), 1).astype(int)
        shape[0] = min(shape[0], self.shape[0])
        values = resized(self.tensor(CPU), tuple(shape[1:]))
        if shape[0] != self.shape[0]:
            values = resized(values.transpose(0, 1), (shape[0], shape[2])).transpose(0, 1).contiguous()
        spacing = self.spacing_mm * self.shape / shape
        return Volume(values.numpy(), spacing, self.origin_mm + (spacing - self.spacing_mm) / 2)

    def at(self, points_mm: np.ndarray, device: torch.device = CPU, zero_outside: bool = False) -> Tensor:
        """Trilinear values at (..., 3) points. Outside the grid, the nearest value or zero."""
        indices = np.moveaxis((points_mm - self.origin_mm) / self.spacing_mm, -1, 0)
        values = self._at_indices(as_floats(indices.reshape(3, 1, -1), device)).view(indices.shape[1:])
        if zero_outside:
            share = np.minimum(indices.T + 1, self.shape - indices.T).clip(0, 1).T
            values = values * as_floats(share[0] * share[1] * share[2], device)
        return values

    def on_frames(self, centres_mm: np.ndarray, frames: np.ndarray, offsets_mm: Tensor) -> Tensor:
        """Values at the same (k, 3) offsets in each of n frames, whose rows are their axes: (n, k)."""
        maps = np.concatenate([frames, (centres_mm - self.origin_mm)[:, None]], 1) / self.spacing_mm
        offsets = F.pad(offsets_mm, (0, 1), value=1)
        return self._at_indices(as_floats(maps.transpose(2, 0, 1), offsets.device) @ offsets.T)

    def on_slices(self, depths_mm: np.ndarray, in_plane_mm: Tensor) -> Tensor:
        """Trilinear values at (2, slice, rows, columns) points that share a depth by slice; zero outside the grid."""
        device = in_plane_mm.device
        index = (depths_mm - self.origin_mm[0]) / self.spacing_mm[0]
        inside = np.abs(index - (self.shape[0] - 1) / 2) <= self.shape[0] / 2
        distances = np.clip(index, 0, self.shape[0] - 1)[:, None] - np.arange(self.shape[0])
        blend = as_floats(np.maximum(1 - np.abs(distances), 0) * inside[:, None], device)
        slices = torch.tensordot(blend, self.tensor(device), 1)
        extent = self.shape * self.spacing_mm
        scale, shift = 2 / extent, (self.spacing_mm - 2 * self.origin_mm) / extent - 1
        grid = torch.stack([in_plane_mm[axis - 1] * scale[axis] + shift[axis] for axis in (2, 1)])
        return F.grid_sample(slices[:, None], grid.movedim(0, -1), align_corners=False)[:, 0]

    def _at_indices(self, indices: Tensor) -> Tensor:
        """(3, n, k) indices, which it overwrites.

        The slices are read as one tall picture whose second channel is the next slice. torch vectorises only its 2D
        sampler, so this is five times as fast on a CPU as the 3D one.
        """
        values = self.tensor(indices.device).contiguous()
        slices, rows, columns = values.shape
        height = max(slices - 1, 1) * rows
        tall = values.as_strided((1, 2, height, columns), (0, rows * columns * (slices > 1), columns, 1))
        depth = indices[0].clamp_(0, slices - 1)
        below = depth.floor().clamp_(max=max(slices - 2, 0))
        y = indices[1].clamp_(0, rows - 1).add_(below, alpha=rows).mul_(2 / max(height - 1, 1)).sub_(1)
        x = indices[2].mul_(2 / max(columns - 1, 1)).sub_(1)
        pair = F.grid_sample(tall, torch.stack([x, y]).movedim(0, -1)[None], padding_mode="border", align_corners=True)[
            0
        ]
        return pair[0].lerp_(pair[1], depth.sub_(below))


def sampled_rows(volumes: Sequence[Volume], points_mm: Tensor) -> Tensor:
    """Trilinear values of each volume at its own (3, slice, row, column) points, in one call; zero outside its grid.

    The volumes are padded to one shape, and read as tall pictures: see `Volume._at_indices`.
    """
    device, count = points_mm.device, len(volumes)
    shapes, spacings, origins = (
        np.array([getattr(own, name) for own in volumes]) for name in ("shape", "spacing_mm", "origin_mm")
    )
    slices, rows, columns = np.add(shapes.max(0), (1, 1, 0)).tolist()  # a blank row parts each slice from the next
    padded = torch.zeros((count, slices, rows, columns), device=device)
    for row, volume in zip(padded, volumes, strict=True):
        row[tuple(map(slice, volume.shape))] = volume.stored_tensor()
    height = (slices - 1) * rows
    tall = padded.as_strided((count, 2, height, columns), (padded.stride(0), rows * columns, columns, 1))
    scale, shift, last = as_floats(np.array([1 / spacings, -origins / spacings, shapes - 1]), device)[..., None, None]
    depth, y, x = torch.addcmul(shift, points_mm.flatten(3), scale).unbind(1)
    clamped = torch.minimum(depth.clamp(min=0), last[:, 0])
    below = clamped.floor()
    y = y.clamp_(-1, rows - 1).add_(below, alpha=rows).mul_(2 / height).add_(1 / height - 1)
    grid = torch.stack([x.mul_(2 / columns).add_(1 / columns - 1), y], 1).movedim(1, -1)
    first, second = F.grid_sample(tall, grid, align_corners=False).unbind(1)
    is_inside = depth.sub_(clamped).abs_() <= 0.5
    return first.lerp(second, clamped.sub_(below)).mul_(is_inside).view(count, *points_mm.shape[2:])


def as_floats(values: np.ndarray, device: torch.device) -> Tensor:
    """An array as a float32 tensor on a device."""
    return torch.from_numpy(np.array(values, np.float32, order="C")).to(device)


def resized(slices: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(slice, rows, columns) to another in-plane shape over the same extent, low-pass filtered when it shrinks."""
    size = (int(shape[0]), int(shape[1]))
    shrinks = size[0] < slices.shape[1] or size[1] < slices.shape[2]
    return F.interpolate(slices[:, None], size, mode="bilinear", antialias=shrinks)[:, 0]
