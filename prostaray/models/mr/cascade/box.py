"""A block of the scan, sampled on a grid as the dense networks see it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from prostaray.geometry.sampling import Volume
from prostaray.models.augmentation import upsampled


@dataclass(frozen=True, eq=False)
class Box:
    """A block of the working frame, and the grid that it is sampled on."""

    centre_mm: np.ndarray
    half_mm: np.ndarray
    shape: tuple[int, ...]

    def points(self, device: torch.device) -> tuple[np.ndarray, Tensor]:
        """Arguments for `Volume.on_slices`."""
        ends = self.centre_mm + np.outer([-1, 1], self.half_mm * (1 - 1 / np.array(self.shape)))
        corners = np.array(np.meshgrid(*ends.T, indexing="ij"))
        return np.linspace(ends[0, 0], ends[1, 0], self.shape[0]), upsampled(corners[1:], self.shape, device)

    def holding(self, values: np.ndarray) -> Volume:
        """Values on the box's grid, as a volume."""
        spacing = 2 * self.half_mm / self.shape
        return Volume(values, spacing, self.centre_mm - self.half_mm + spacing / 2)
