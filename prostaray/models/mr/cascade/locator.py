"""The locator: a network that finds the gland in the whole scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prostaray.geometry.sampling import Volume, sampled_rows
from prostaray.models.augmentation import Draws, upsampled
from prostaray.models.hardware import autocast
from prostaray.models.layers import dice_loss
from prostaray.models.mr.cascade.box import Box
from prostaray.models.mr.cascade.perturbing import FIELD_KNOTS, fields_of_view, perturbed_knots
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
    is_dense = True

    def network(self) -> nn.Module:
        """A U-Net that treats every place alike."""
        return UNet(self.grid.widths, placed=False)

    def draw(self, examples: Sequence[Example], draws: Draws) -> Batch:
        """Perturbed patches, mostly near the gland, and their masks."""
        shape, scans = self.grid.shape, [own.coarse for own in examples]
        scales = np.exp(draws.normal(LOG_SCALE, 1) + draws.normal(LOG_STRETCH, 3))
        halves = np.multiply(self.grid.spacing_mm, shape) / 2 * scales
        near = [own.extent.centre_mm for own in examples] + halves * draws.uniform(-MOST_SHIFT, MOST_SHIFT, 3)
        anywhere = draws.uniform(0.1, 0.9, 3) * [own.shape * own.spacing_mm for own in scans]
        centres = np.where(draws.chance(ANYWHERE_CHANCE, 1), anywhere + [own.origin_mm for own in scans], near)
        points = upsampled(perturbed_knots(centres, halves, shape, draws), shape, draws.device)
        fields = draws.normal(FIELDS, 2, *FIELD_KNOTS)
        fields[:, 0] += draws.normal(LOG_GAIN, 1, 1, 1)
        gain, bias = upsampled(fields, shape, draws.device).unbind(1)
        image = sampled_rows(scans, points)
        seen = fields_of_view(shape, draws, CUT_CHANCE) * (image != 0)
        image = torch.addcmul(bias, image, gain.exp()) + draws.noise(image, MOST_NOISE)
        mask = sampled_rows([own.coarse_mask for own in examples], points)
        return {"image": (image * seen).half(), "mask": (mask * seen).half()}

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
