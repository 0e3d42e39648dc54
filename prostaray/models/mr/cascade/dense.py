"""The two dense stages: one finds the gland in the whole scan, the other fills a box centred on it and scaled to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prostaray.geometry.sampling import Volume
from prostaray.models.augmentation import blurred_or_sharpened, noise_like, rotation_2d, upsampled
from prostaray.models.hardware import autocast
from prostaray.models.layers import dice_loss
from prostaray.models.mr.cascade.unet import SHAPE_MULTIPLE, UNet
from prostaray.models.mr.example import Example
from prostaray.models.mr.extent import Extent
from prostaray.models.mr.specification import Locator
from prostaray.models.settings import Schedule
from prostaray.models.stage import Average, Batch, Stage

KNOTS, FIELD_KNOTS = (3, 4, 4), (3, 3, 3)
# The augmentation. Numbers are standard deviations unless they are named otherwise, and shifts are in half boxes.
WARP, TURN_RADIANS, SHEAR = 0.07, 0.18, (0.17, 0.07)
MOST_CUT = 0.3  # of each side of the field of view
LOCATOR_LOG_SCALE, LOCATOR_LOG_STRETCH, LOCATOR_MOST_SHIFT, LOCATOR_ANYWHERE_CHANCE = 0.2, 0.07, 0.7, 0.2
LOCATOR_FIELDS, LOCATOR_LOG_GAIN, LOCATOR_MOST_NOISE, LOCATOR_CUT_CHANCE = 0.25, 0.2, 0.25, 0.15
SHIFT, LOG_SCALE, LOG_STRETCH, CUT_CHANCE = (0.08, 0.06, 0.05), 0.07, 0.08, 0.03
LOG_BIAS_FIELD, LOG_GAIN_FIELD, LOG_GAMMA, OFFSET, BLUR_CHANCE, MOST_NOISE = 0.33, 0.22, 0.3, 0.15, 0.4, 0.28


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


def _field_of_view(shape: Sequence[int], rng: np.random.Generator, chance: float) -> np.ndarray:
    """Ones, with up to MOST_CUT of each side cut away by chance."""
    seen = np.zeros(shape, np.float32)
    cuts = (rng.uniform(0, MOST_CUT, (3, 2)) * (rng.random((3, 2)) < chance) * np.array(shape)[:, None]).astype(int)
    seen[tuple(slice(low, size - high) for (low, high), size in zip(cuts, shape, strict=True))] = 1
    return seen


def _standardised(values: Tensor) -> Tensor:
    """By the middle of the box, which is mostly gland. Zeros lie outside the scan and do not count."""
    core = values[tuple(slice(size // 5, size - size // 5) for size in values.shape)]
    count = (core > 0).sum() + 1
    mean = core.sum() / count
    return (values - mean) / ((core.square().sum() / count - mean**2).clamp(min=0).sqrt() + 0.01 * mean + 1e-6)


def _probabilities(network: nn.Module, boxes: Tensor) -> Tensor:
    with autocast(boxes.device):
        return network(boxes).float().sigmoid()


class _DenseStage(Stage):
    def loss(self, network: Any, batch: Batch, average: Average) -> Tensor:
        return dice_loss(network(batch["image"].float()), batch["mask"], average, cross_entropy=1)


@dataclass(frozen=True)
class LocatorStage(_DenseStage):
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
        scale = np.exp(rng.normal(0, LOCATOR_LOG_SCALE) + rng.normal(0, LOCATOR_LOG_STRETCH, 3))
        half = np.multiply(self.grid.spacing_mm, shape) / 2 * scale
        centre = example.extent.centre_mm + half * rng.uniform(-LOCATOR_MOST_SHIFT, LOCATOR_MOST_SHIFT, 3)
        if rng.random() < LOCATOR_ANYWHERE_CHANCE:
            centre = coarse.origin_mm + coarse.shape * coarse.spacing_mm * rng.uniform(0.1, 0.9, 3)
        points = Box(centre, half, shape).points(device, rng)
        seen = torch.as_tensor(_field_of_view(shape, rng, LOCATOR_CUT_CHANCE), device=device)
        gain, bias = upsampled(rng.normal(0, LOCATOR_FIELDS, (2, *FIELD_KNOTS)), shape, device)
        image = coarse.on_slices(*points)
        seen = seen * (image != 0)
        image = image * (gain + rng.normal(0, LOCATOR_LOG_GAIN)).exp() + bias
        image = image + noise_like(image, rng) * rng.uniform(0, LOCATOR_MOST_NOISE)
        mask = example.coarse_mask.on_slices(*points)
        return {"image": (image * seen).half()[None], "mask": (mask * seen).half()[None]}

    def predict(self, networks: Sequence[nn.Module], contrast: Volume, device: torch.device) -> Volume:
        """The networks' mean probability over the whole scan."""
        extent, spacing_mm = contrast.shape * contrast.spacing_mm, np.array(self.grid.spacing_mm)
        shape = np.maximum(np.ceil(extent / spacing_mm / SHAPE_MULTIPLE).astype(int) * SHAPE_MULTIPLE, self.grid.shape)
        centre_mm = contrast.origin_mm + (extent - contrast.spacing_mm) / 2
        box = Box(centre_mm, spacing_mm * shape / 2, tuple(shape.tolist()))
        image = contrast.on_slices(*box.points(device))
        mean = torch.stack([_probabilities(network, image[None])[0] for network in networks]).mean(0)
        return box.holding((mean * (image != 0)).cpu().numpy())


@dataclass(frozen=True)
class GlandStage(_DenseStage):
    """The network that segments the gland in its box."""

    schedule: Schedule
    widths: tuple[int, int, int, int]
    shape: tuple[int, int, int]
    box_radii: float
    name: str = "gland"
    step_cost = 3

    def network(self) -> nn.Module:
        """A U-Net that is told where in the box each voxel is."""
        return UNet(self.widths, placed=True)

    def box_around(self, gland: Extent) -> Box:
        """The gland's box. It is half-way to a cube, so that a first guess that is too flat can still grow."""
        return Box(gland.centre_mm, self.box_radii * np.sqrt(gland.radii_mm * gland.radius_mm), self.shape)

    def draw(self, example: Example, rng: np.random.Generator, device: torch.device) -> Batch:
        """A perturbed box around the gland, and its mask."""
        true = self.box_around(example.extent)
        centre = true.centre_mm + true.half_mm * rng.normal(0, SHIFT)
        half = true.half_mm * np.exp(rng.normal(0, LOG_SCALE) + rng.normal(0, LOG_STRETCH, 3))
        points = Box(centre, half, self.shape).points(device, rng)
        deviations = np.reshape([LOG_BIAS_FIELD, LOG_GAIN_FIELD], (2, 1, 1, 1))
        bias, gain = upsampled(rng.normal(0, deviations, (2, *FIELD_KNOTS)), self.shape, device).exp()
        seen = torch.as_tensor(_field_of_view(self.shape, rng, CUT_CHANCE), device=device)
        image = (example.fine.on_slices(*points) * seen * bias) ** np.exp(rng.normal(0, LOG_GAMMA))
        image = _standardised(image) * gain + rng.normal(0, OFFSET)
        if rng.random() < BLUR_CHANCE:
            image = blurred_or_sharpened(image, rng)
        image = image + noise_like(image, rng) * rng.uniform(0, MOST_NOISE)
        return {"image": image.half()[None], "mask": (example.mask.on_slices(*points) * seen).half()[None]}

    def predict(
        self, views: Sequence[tuple[nn.Module, bool]], image: Volume, box: Box, device: torch.device
    ) -> np.ndarray:
        """A probability map in the box for each (network, mirrored) view."""
        values = _standardised(image.on_slices(*box.points(device)))[None]
        maps = [
            _probabilities(network, values.flip(3)).flip(3) if mirrored else _probabilities(network, values)
            for network, mirrored in views
        ]
        return torch.cat(maps).cpu().numpy()
