"""The gland stage: a network that fills a box, centred on the gland and scaled to it, with all the structures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prostaray.geometry.sampling import Volume, sampled_rows
from prostaray.models.augmentation import Draws, blurred_or_sharpened, upsampled
from prostaray.models.hardware import autocast
from prostaray.models.layers import dice_loss
from prostaray.models.mr.cascade.box import Box
from prostaray.models.mr.cascade.perturbing import FIELD_KNOTS, fields_of_view, perturbed_knots, swollen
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
ERASING_CHANCE, ERASING_KNOTS, ERASED_ABOVE = 0.3, (6, 8, 8), 0.75  # where a random field is above this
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
    is_dense = True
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

    def draw(self, examples: Sequence[Example], draws: Draws) -> Batch:
        """Perturbed boxes around the glands, and their masks."""
        shape, device = self.shape, draws.device
        points = upsampled(self._knots(examples, draws), shape, device)
        deviations = np.reshape([LOG_BIAS_FIELD, LOG_GAIN_FIELD], (2, 1, 1, 1))
        bias, gain = upsampled(draws.normal(deviations, 2, *FIELD_KNOTS), shape, device).exp_().unbind(1)
        seen = fields_of_view(shape, draws, CUT_CHANCE)
        image = sampled_rows([own.fine for own in examples], points) * seen * bias
        image = (image.log() * draws.each(np.exp(draws.normal(LOG_GAMMA)), image)).exp_()  # quicker than a power
        image = torch.addcmul(draws.each(draws.normal(OFFSET), image), self._standardised(image), gain)
        erased = draws.normal(1, *ERASING_KNOTS) * draws.chance(ERASING_CHANCE, 1, 1, 1)
        image = blurred_or_sharpened(image, draws, BLUR_CHANCE) * (upsampled(erased, shape, device) < ERASED_ABOVE)
        batch = {
            "image": (image + draws.noise(image, MOST_NOISE)).half(),
            "mask": (sampled_rows([own.mask for own in examples], points) * seen).half(),
        }
        if names := self.specification.channels[1:]:
            channels = [sampled_rows([own.channels[name] for own in examples], points) * seen for name in names]
            batch["channels"] = self._channels(channels, draws).half()
        if names := self.specification.structure_names[1:]:
            batch["labelled"] = torch.tensor(
                [[name in own.structures for name in names] for own in examples], device=device
            )
            batch["structures"] = torch.zeros((len(examples), len(names), *shape), dtype=torch.uint8, device=device)
            for index, name in enumerate(names):
                if rows := [row for row, own in enumerate(examples) if name in own.reaches]:
                    values = sampled_rows([examples[row].structures[name] for row in rows], points[rows])
                    batch["structures"][rows, index] = (values * seen[rows]).round_().to(torch.uint8)
        return batch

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
        inputs = [self._standardised(image.on_slices(*points)[None])]
        if names := self.specification.channels[1:]:
            inputs.append(self._channels([channels[name].on_slices(*points)[None] for name in names]))
        with autocast(device):
            flips = {
                mirrored: self._arguments([one.flip(-1) if mirrored else one for one in inputs])
                for mirrored in {mirrored for _, mirrored in views}
            }
            logits = [network(**flips[mirrored]) for network, mirrored in views]
        maps = [own.flip(-1) if mirrored else own for own, (_, mirrored) in zip(logits, views, strict=True)]
        return torch.cat(maps).float().sigmoid().cpu().numpy()

    def _arguments(self, inputs: list[Tensor]) -> dict[str, Any]:
        """What every fold's network is called with."""
        return dict(zip(("boxes", "channels"), inputs, strict=False))

    def _knots(self, examples: Sequence[Example], draws: Draws) -> np.ndarray:
        glands = [own.extent for own in examples]
        halves = np.array([self.box_around(own).half_mm for own in glands])
        centres = [own.centre_mm for own in glands] + halves / self.growth * draws.normal(SHIFT, 3)
        halves = halves * np.exp(draws.normal(LOG_SCALE, 1) + draws.normal(LOG_STRETCH, 3))
        knots = perturbed_knots(centres, halves, self.shape, draws)
        zones = {own.name for own in self.specification.structures if own.relation == "divides"}
        if rows := [row for row, own in enumerate(examples) if zones & own.reaches.keys()]:
            own = replace(draws, rngs=[draws.rngs[row] for row in rows])
            knots[rows] = swollen(knots[rows], [glands[row] for row in rows], own)
        return knots

    def _channels(self, sampled: Sequence[Tensor], draws: Draws | None = None) -> Tensor:
        """Each further channel's values and its field of view, perturbed if there are `draws`."""
        planes = []
        for name, values in zip(self.specification.channels[1:], sampled, strict=True):
            inside = values > LOWEST / 2
            values = (values - ADC_MEAN) / ADC_DEVIATION if is_quantitative(name) else self._standardised(values)
            if draws:
                gain, offset = np.exp(draws.normal(CHANNEL_LOG_GAIN)), draws.normal(CHANNEL_OFFSET)
                values = values * draws.each(gain, values) + draws.each(offset, values)
                values = values + draws.noise(values, CHANNEL_MOST_NOISE)
            planes += [values.clamp(-20, 20) * inside, inside.float() - 1]
        return torch.stack(planes, 1)

    def _standardised(self, values: Tensor) -> Tensor:
        """Each row by the middle of its box, which is mostly gland. Zeros lie outside the scan and do not count."""
        margins = [(size - own) // 2 + own // 5 for size, own in zip(values.shape[1:], self.gland_shape, strict=True)]
        core = values[:, *(slice(margin, -margin) for margin in margins)]
        count, total, squares = (own.sum((1, 2, 3), keepdim=True) for own in (core > 0, core, core.square()))
        mean = total / (count + 1)
        return (values - mean) / ((squares / (count + 1) - mean**2).clamp(min=0).sqrt() + 0.01 * mean + 1e-6)
