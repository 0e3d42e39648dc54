"""The two dense stages: one finds the gland in the whole scan, the other fills a box centred on it and scaled to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prostaray.geometry.sampling import Volume
from prostaray.models.augmentation import blurred_or_sharpened, noise_like, rotation_2d, spread
from prostaray.models.hardware import autocast
from prostaray.models.layers import dice_loss
from prostaray.models.mr.cascade.unet import SHAPE_MULTIPLE, UNet
from prostaray.models.mr.examples import Example
from prostaray.models.mr.surface.fitting import Extent
from prostaray.models.settings import Schedule
from prostaray.models.stage import Average, Batch, Stage

LOCATOR_MM, LOCATOR_SHAPE = np.array([4.0, 2.5, 2.5]), (16, 48, 48)
BOX_RADII = 1.5
KNOTS = (3, 4, 4)


@dataclass(frozen=True, eq=False)
class Box:
    centre_mm: np.ndarray
    half_mm: np.ndarray
    shape: tuple[int, ...]

    @staticmethod
    def around(gland: Extent, shape: tuple[int, ...]) -> "Box":
        # Half-way to a cube, so that a first guess that is too flat can still grow.
        return Box(gland.centre_mm, BOX_RADII * np.sqrt(gland.radii_mm * gland.radius_mm), shape)

    def points(self, device: torch.device, rng: np.random.Generator | None = None) -> tuple[np.ndarray, Tensor]:
        """Arguments for `Volume.on_slices`. With `rng`: turned, sheared, warped and mirrored at random."""
        reach = 1 - 1 / np.array(self.shape)
        knots = np.stack(np.meshgrid(*map(np.linspace, -reach, reach, KNOTS), indexing="ij"), -1)
        in_plane = knots[..., 1:]
        if rng is not None:
            in_plane = (in_plane + rng.normal(0, 0.07, in_plane.shape)) * [1, rng.choice([-1, 1])]
            in_plane = in_plane @ rotation_2d(rng.normal(0, 0.18)) + knots[..., :1] * rng.normal(0, [0.17, 0.07])
        depths = self.centre_mm[0] + self.half_mm[0] * np.linspace(-reach[0], reach[0], self.shape[0])
        return depths, spread(np.moveaxis(self.centre_mm[1:] + in_plane * self.half_mm[1:], -1, 0), self.shape, device)

    def holding(self, values: np.ndarray) -> Volume:
        spacing = 2 * self.half_mm / self.shape
        return Volume(values, spacing, self.centre_mm - self.half_mm + spacing / 2)


def _field_of_view(shape: Sequence[int], rng: np.random.Generator, chance: float, most: float) -> np.ndarray:
    """Ones, with up to `most` of each side cut away by chance."""
    seen = np.zeros(shape, np.float32)
    cuts = (rng.uniform(0, most, (3, 2)) * (rng.random((3, 2)) < chance) * np.array(shape)[:, None]).astype(int)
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
    schedule: Schedule
    name: str = "locator"

    def network(self) -> nn.Module:
        return UNet((16, 24, 40, 48), placed=False)

    def draw(self, example: Example, rng: np.random.Generator, device: torch.device) -> Batch:
        half = LOCATOR_MM * LOCATOR_SHAPE / 2 * np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.07, 3))
        centre = example.extent.centre_mm + half * rng.uniform(-0.7, 0.7, 3)
        if rng.random() < 0.2:
            centre = example.coarse.origin_mm + example.coarse.shape * example.coarse.spacing_mm * rng.uniform(
                0.1, 0.9, 3
            )
        points = Box(centre, half, LOCATOR_SHAPE).points(device, rng)
        seen = torch.as_tensor(_field_of_view(LOCATOR_SHAPE, rng, 0.15, 0.3), device=device)
        gain, bias = spread(rng.normal(0, 0.25, (2, 3, 3, 3)), LOCATOR_SHAPE, device)
        image = example.coarse.on_slices(*points)
        seen = seen * (image != 0)
        image = image * (gain + rng.normal(0, 0.2)).exp() + bias + noise_like(image, rng) * rng.uniform(0, 0.25)
        return {
            "image": (image * seen).half()[None],
            "mask": (example.coarse_mask.on_slices(*points) * seen).half()[None],
        }

    def predict(self, networks: Sequence[nn.Module], contrast: Volume, device: torch.device) -> Volume:
        """The networks' mean probability over the whole scan."""
        extent = contrast.shape * contrast.spacing_mm
        shape = np.maximum(np.ceil(extent / LOCATOR_MM / SHAPE_MULTIPLE).astype(int) * SHAPE_MULTIPLE, LOCATOR_SHAPE)
        box = Box(
            contrast.origin_mm + (extent - contrast.spacing_mm) / 2, LOCATOR_MM * shape / 2, tuple(shape.tolist())
        )
        image = contrast.on_slices(*box.points(device))
        mean = torch.stack([_probabilities(network, image[None])[0] for network in networks]).mean(0)
        return box.holding((mean * (image != 0)).cpu().numpy())


@dataclass(frozen=True)
class GlandStage(_DenseStage):
    schedule: Schedule
    widths: tuple[int, int, int, int]
    shape: tuple[int, int, int]
    name: str = "gland"
    step_cost = 3

    def network(self) -> nn.Module:
        return UNet(self.widths, placed=True)

    def draw(self, example: Example, rng: np.random.Generator, device: torch.device) -> Batch:
        true = Box.around(example.extent, self.shape)
        centre = true.centre_mm + true.half_mm * rng.normal(0, [0.08, 0.06, 0.05])
        half = true.half_mm * np.exp(rng.normal(0, 0.07) + rng.normal(0, 0.08, 3))
        points = Box(centre, half, self.shape).points(device, rng)
        bias, gain = spread(rng.normal(0, [[[[0.33]]], [[[0.22]]]], (2, 3, 3, 3)), self.shape, device).exp()
        seen = torch.as_tensor(_field_of_view(self.shape, rng, 0.03, 0.3), device=device)
        image = (example.fine.on_slices(*points) * seen * bias) ** np.exp(rng.normal(0, 0.3))
        image = _standardised(image) * gain + rng.normal(0, 0.15)
        if rng.random() < 0.4:
            image = blurred_or_sharpened(image, rng)
        image = image + noise_like(image, rng) * rng.uniform(0, 0.28)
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
