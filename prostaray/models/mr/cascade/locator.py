"""The locator: a network that finds the gland in the whole scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prostaray.geometry.sampling import Volume
from prostaray.models.augmentation import noise_like, upsampled
from prostaray.models.hardware import autocast
from prostaray.models.layers import dice_loss
from prostaray.models.mr.cascade.box import FIELD_KNOTS, Box, field_of_view
from prostaray.models.mr.cascade.unet import SHAPE_MULTIPLE, UNet
from prostaray.models.mr.example import Example
from prostaray.models.mr.specification import Locator
from prostaray.models.settings import Schedule
from prostaray.models.stage import Average, Batch, Stage

# The augmentation. Numbers are standard deviations unless they are named otherwise, and shifts are in half boxes.
LOG_SCALE, LOG_STRETCH, MOST_SHIFT, ANYWHERE_CHANCE = 0.2, 0.07, 0.7, 0.2
FIELDS, LOG_GAIN, MOST_NOISE, CUT_CHANCE = 0.25, 0.2, 0.25, 0.15


@dataclass(frozen=True)
class LocatorStage(Stage):
    """The network that finds the gland in the whole scan."""

    schedule: Schedule
    grid: Locator
    name: str = "locator"

    def network(self) -> nn.Module:
        """A U-Net that treats every place alike."""
        return UNet(self.grid.widths, placed=False)

    def draw(self, example: Example, rng: np.random.Generator, device: torch.device) -> Batch:
        """A perturbed patch, mostly near the gland, and its mask."""
        shape, coarse = self.grid.shape, example.coarse
        scale = np.exp(rng.normal(0, LOG_SCALE) + rng.normal(0, LOG_STRETCH, 3))
        half = np.multiply(self.grid.spacing_mm, shape) / 2 * scale
        centre = example.extent.centre_mm + half * rng.uniform(-MOST_SHIFT, MOST_SHIFT, 3)
        if rng.random() < ANYWHERE_CHANCE:
            centre = coarse.origin_mm + coarse.shape * coarse.spacing_mm * rng.uniform(0.1, 0.9, 3)
        points = Box(centre, half, shape).points(device, rng)
        seen = torch.as_tensor(field_of_view(shape, rng, CUT_CHANCE), device=device)
        gain, bias = upsampled(rng.normal(0, FIELDS, (2, *FIELD_KNOTS)), shape, device)
        image = coarse.on_slices(*points)
        seen = seen * (image != 0)
        image = image * (gain + rng.normal(0, LOG_GAIN)).exp() + bias
        image = image + noise_like(image, rng) * rng.uniform(0, MOST_NOISE)
        mask = example.coarse_mask.on_slices(*points)
        return {"image": (image * seen).half()[None], "mask": (mask * seen).half()[None]}

    def loss(self, network: Any, batch: Batch, average: Average) -> Tensor:
        """Soft Dice and cross-entropy."""
        return dice_loss(network(batch["image"].float())[:, 0], batch["mask"], average, cross_entropy=1)

    def predict(self, networks: Sequence[nn.Module], contrast: Volume, device: torch.device) -> Volume:
        """The networks' mean probability over the whole scan."""
        extent, spacing_mm = contrast.shape * contrast.spacing_mm, np.array(self.grid.spacing_mm)
        shape = np.maximum(np.ceil(extent / spacing_mm / SHAPE_MULTIPLE).astype(int) * SHAPE_MULTIPLE, self.grid.shape)
        centre_mm = contrast.origin_mm + (extent - contrast.spacing_mm) / 2
        box = Box(centre_mm, spacing_mm * shape / 2, tuple(shape.tolist()))
        image = contrast.on_slices(*box.points(device))
        with autocast(device):
            mean = torch.stack([network(image[None])[0, 0].float().sigmoid() for network in networks]).mean(0)
        return box.holding((mean * (image != 0)).cpu().numpy())
