"""The gland stage: a network that fills a box, centred on the gland and scaled to it, with all the structures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prostaray.geometry.sampling import Volume
from prostaray.models.augmentation import blurred_or_sharpened, noise_like, upsampled
from prostaray.models.hardware import autocast
from prostaray.models.layers import dice_loss
from prostaray.models.mr.cascade.box import FIELD_KNOTS, Box, field_of_view, swollen
from prostaray.models.mr.cascade.unet import SHAPE_MULTIPLE, UNet
from prostaray.models.mr.channels import LOWEST, is_quantitative
from prostaray.models.mr.example import Example
from prostaray.models.mr.extent import Extent
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.settings import Schedule
from prostaray.models.stage import Average, Batch, Stage
from prostaray.models.structures import drawing_chances, structures_loss

# The augmentation. Numbers are standard deviations unless they are named otherwise, and shifts are in half boxes.
SHIFT, LOG_SCALE, LOG_STRETCH, CUT_CHANCE = (0.08, 0.06, 0.05), 0.07, 0.08, 0.03
LOG_BIAS_FIELD, LOG_GAIN_FIELD, LOG_GAMMA, OFFSET, BLUR_CHANCE, MOST_NOISE = 0.33, 0.22, 0.3, 0.15, 0.4, 0.28
CHANNEL_LOG_GAIN, CHANNEL_OFFSET, CHANNEL_MOST_NOISE = 0.12, 0.15, 0.2
ADC_MEAN, ADC_DEVIATION = 1.2, 0.4
# The box holds the structures of this share of the cases, with this much to spare, and grows no more than this.
HELD_SHARE, SPARE, MOST_GROWTH = 0.95, 1.1, 2.5


def sized_for(specification: MrSpecification, examples: Sequence[Example]) -> MrSpecification:
    """The specification, with a box that holds the structures that reach beyond the gland."""
    names = [one.name for one in specification.structures if one.relation == "beyond"]
    reaches = [[own.reaches[name] for own in examples if name in own.reaches] for name in names]
    needed = [np.quantile(own, HELD_SHARE, axis=0) * SPARE / specification.box.radii for own in reaches if own]
    growth = np.max([np.ones(3), *needed], axis=0).clip(max=MOST_GROWTH).round(2)
    return replace(specification, box=replace(specification.box, growth=tuple(growth.tolist())))


@dataclass(frozen=True)
class GlandStage(Stage):
    """The network that segments the gland and the further structures in the box."""

    schedule: Schedule
    widths: tuple[int, int, int, int]
    gland_shape: tuple[int, int, int]  # of the box before it grows
    specification: MrSpecification
    name: str = "gland"
    step_cost = 3

    @property
    def shape(self) -> tuple[int, ...]:
        """The box's grid."""
        multiples = np.ceil(np.multiply(self.gland_shape, self.specification.box.growth) / SHAPE_MULTIPLE - 0.2)
        return tuple((multiples.astype(int) * SHAPE_MULTIPLE).tolist())

    @property
    def growth(self) -> np.ndarray:
        """The box's size over that of the gland's own box."""
        return np.divide(self.shape, self.gland_shape)

    def network(self) -> nn.Module:
        """A U-Net that is told where in the box each voxel is."""
        own = self.specification
        return UNet(self.widths, True, len(own.channels) - 1, len(own.structures), tuple(self.growth.tolist()))

    def box_around(self, gland: Extent) -> Box:
        """The gland's box."""
        return Box(gland.centre_mm, self.specification.box.radii * gland.box_unit_mm * self.growth, self.shape)

    def chances(self, examples: Sequence[Example]) -> np.ndarray | None:
        """Cases that show a rare structure are drawn more often."""
        return drawing_chances([own.reaches for own in examples])

    def draw(self, example: Example, rng: np.random.Generator, device: torch.device) -> Batch:
        """A perturbed box around the gland, and its masks."""
        true, shape = self.box_around(example.extent), self.shape
        centre = true.centre_mm + true.half_mm / self.growth * rng.normal(0, SHIFT)
        half = true.half_mm * np.exp(rng.normal(0, LOG_SCALE) + rng.normal(0, LOG_STRETCH, 3))
        points = Box(centre, half, shape).points(device, rng)
        if any(own.relation == "divides" and own.name in example.reaches for own in self.specification.structures):
            points = swollen(*points, example.extent, rng)
        deviations = np.reshape([LOG_BIAS_FIELD, LOG_GAIN_FIELD], (2, 1, 1, 1))
        bias, gain = upsampled(rng.normal(0, deviations, (2, *FIELD_KNOTS)), shape, device).exp()
        seen = torch.as_tensor(field_of_view(shape, rng, CUT_CHANCE), device=device)
        image = (example.fine.on_slices(*points) * seen * bias) ** np.exp(rng.normal(0, LOG_GAMMA))
        image = self._standardised(image) * gain + rng.normal(0, OFFSET)
        if rng.random() < BLUR_CHANCE:
            image = blurred_or_sharpened(image, rng)
        image = image + noise_like(image, rng) * rng.uniform(0, MOST_NOISE)
        batch = {"image": image.half(), "mask": (example.mask.on_slices(*points) * seen).half()}
        if (channels := self._channels(example.channels, points, seen, rng)) is not None:
            batch["channels"] = channels.half()
        if names := [own.name for own in self.specification.structures]:
            batch["labelled"] = torch.tensor([name in example.structures for name in names], device=device)
            batch["structures"] = torch.zeros((len(names), *shape), dtype=torch.uint8, device=device)
            for index, name in enumerate(names):
                if name in example.reaches:
                    batch["structures"][index] = (example.structures[name].on_slices(*points) * seen).round()
        return {name: values[None] for name, values in batch.items()}

    def loss(self, network: Any, batch: Batch, average: Average) -> Tensor:
        """Soft Dice and cross-entropy for the gland, and each further structure's loss where it is labelled."""
        logits = network(batch["image"].float(), batch["channels"].float() if "channels" in batch else None)
        loss = dice_loss(logits[:, 0], batch["mask"], average, cross_entropy=1)
        if structures := self.specification.structures:
            targets = batch["structures"].float() / 255
            loss = loss + structures_loss(logits[:, 1:], targets, batch["labelled"], batch["mask"], structures, average)
        return loss

    def predict(
        self,
        views: Sequence[tuple[nn.Module, bool]],
        image: Volume,
        channels: Mapping[str, Volume],
        box: Box,
        device: torch.device,
    ) -> np.ndarray:
        """Probabilities in the box as (view, output, ...), for each (network, mirrored) view."""
        points = box.points(device)
        inputs = [self._standardised(image.on_slices(*points)), self._channels(channels, points)]
        maps = []
        for network, mirrored in views:
            with autocast(device):
                logits = network(*(one.flip(-1)[None] if mirrored else one[None] for one in inputs if one is not None))
            maps.append((logits.flip(-1) if mirrored else logits).float().sigmoid())
        return torch.cat(maps).cpu().numpy()

    def _channels(
        self, volumes: Mapping[str, Volume], points: Any, seen: Any = 1, rng: np.random.Generator | None = None
    ) -> Tensor | None:
        """Each further channel's values and its field of view, perturbed if there is an `rng`."""
        planes = []
        for name in self.specification.channels[1:]:
            values = volumes[name].on_slices(*points) * seen
            inside = values > LOWEST / 2
            values = (values - ADC_MEAN) / ADC_DEVIATION if is_quantitative(name) else self._standardised(values)
            if rng is not None:
                values = values * np.exp(rng.normal(0, CHANNEL_LOG_GAIN)) + rng.normal(0, CHANNEL_OFFSET)
                values = values + noise_like(values, rng) * rng.uniform(0, CHANNEL_MOST_NOISE)
            planes += [values.clamp(-20, 20) * inside, inside.float() - 1]
        return torch.stack(planes) if planes else None

    def _standardised(self, values: Tensor) -> Tensor:
        """By the middle of the box, which is mostly gland. Zeros lie outside the scan and do not count."""
        margins = [(size - own) // 2 + own // 5 for size, own in zip(values.shape, self.gland_shape, strict=True)]
        core = values[tuple(slice(margin, -margin) for margin in margins)]
        count = (core > 0).sum() + 1
        mean = core.sum() / count
        return (values - mean) / ((core.square().sum() / count - mean**2).clamp(min=0).sqrt() + 0.01 * mean + 1e-6)
