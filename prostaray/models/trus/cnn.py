"""Training and running the segmentation networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from prostaray.geometry.components import heaviest_component
from prostaray.geometry.metrics import dice, hausdorff_mm
from prostaray.models.augmentation import noise_like, rotation_2d, upsampled
from prostaray.models.hardware import autocast
from prostaray.models.layers import dice_loss
from prostaray.models.settings import Schedule
from prostaray.models.specification import Structure
from prostaray.models.stage import Average, Batch, Stage
from prostaray.models.structures import drawing_chances, structures_loss
from prostaray.models.trus.network import MultiScaleNetwork, StandardUNet
from prostaray.models.trus.settings import Network
from prostaray.models.trus.slices import Example, window

PIXELS_A_PASS = 1 << 18
# One missed or made-up gland must not take all of the next epoch's samples.
MAX_ERROR_WINDOWS = 0.25
# The augmentation. Numbers are standard deviations unless they are named otherwise, and shifts are in windows.
ON_GLAND_CHANCE, SHIFT, JITTER, LOG_SCALE, LOG_STRETCH, WARP, TURN_RADIANS = 0.8, 0.06, 0.035, 0.09, 0.05, 0.015, 0.12
LOG_GAIN_FIELD, LOG_GAMMA, LOG_GAIN, MOST_SPECKLE = 0.18, 0.22, 0.12, 0.08
_KNOTS = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 3)] * 2, indexing="ij"), -1)


def probabilities(network: nn.Module, pixels: Tensor) -> Tensor:
    """Runs a network on slices of any size, and returns the probabilities as (slice, output, row, column)."""
    rows, columns = pixels.shape[1:]
    padded = F.pad(pixels, (0, -columns % 32, 0, -rows % 32))
    with autocast(pixels.device):
        logits = torch.cat([network(part) for part in padded.split(max(PIXELS_A_PASS // (rows * columns), 1))])
    return logits[..., :rows, :columns].float().sigmoid()


@dataclass(frozen=True)
class CnnStage(Stage):
    """A segmentation network, trained on windows of slices."""

    settings: Network
    schedule: Schedule
    epoch_steps: int | None = None
    standard_unet: bool = False
    structures: tuple[Structure, ...] = ()
    name: str = "cnn"

    def chances(self, examples: Sequence[Example]) -> np.ndarray | None:
        """Slices that show a rare structure are drawn more often."""
        return drawing_chances([[name for name, own in one.structures.items() if own.any()] for one in examples])

    def network(self) -> nn.Module:
        """The paper's network, or the U-Net that it is compared with."""
        if self.standard_unet:
            return StandardUNet(self.settings.widths)
        return MultiScaleNetwork(self.settings.strides, self.settings.widths, len(self.structures))

    def draw(self, example: Example, rng: np.random.Generator, device: torch.device) -> Batch:
        """A perturbed window, mostly around the gland, and its mask."""
        size, shape = self.settings.window, np.array(example.pixels.shape)
        room = np.maximum(shape - size, 0) / 2
        wanted = (
            example.centre + rng.normal(0, SHIFT * size, 2) if rng.random() < ON_GLAND_CHANCE else rng.uniform(0, shape)
        )
        centre = np.clip(wanted, shape / 2 - room, shape / 2 + room) + rng.normal(0, JITTER * size, 2)
        scale = (size - 1) * np.exp(rng.normal(0, LOG_SCALE) + rng.normal(0, LOG_STRETCH, 2))
        knots = centre + (_KNOTS + rng.normal(0, WARP, _KNOTS.shape)) * scale @ rotation_2d(rng.normal(0, TURN_RADIANS))
        fields = np.concatenate(
            [np.moveaxis(2 * knots / shape - 1, -1, 0)[::-1], rng.normal(0, LOG_GAIN_FIELD, (1, 3, 3))]
        )
        spread_out = upsampled(fields, (size, size), device)
        masks = [example.mask, *(example.structures.get(own.name, 0 * example.mask) for own in self.structures)]
        source = torch.as_tensor(np.stack([example.pixels, *(own / np.float32(255) for own in masks)]), device=device)
        image, mask, *others = F.grid_sample(source[None], spread_out[:2].movedim(0, -1)[None], align_corners=False)[0]
        image = (image + 1e-4) ** np.exp(rng.normal(0, LOG_GAMMA)) * (spread_out[2] + rng.normal(0, LOG_GAIN)).exp()
        image = image * (1 + noise_like(image, rng) * rng.uniform(0, MOST_SPECKLE))
        batch = {"image": image.half()[None], "mask": mask.half()[None]}
        if others:
            batch["structures"] = torch.stack(others).half()[None]
            batch["labelled"] = torch.tensor(
                [[own.name in example.structures for own in self.structures]], device=device
            )
        return batch

    def loss(self, network: Any, batch: Batch, average: Average) -> Tensor:
        """Soft Dice, with any cross-entropy that is set, and each further structure's loss where it is labelled."""
        logits = network(batch["image"].float())
        loss = dice_loss(logits[:, 0], batch["mask"], average, self.settings.cross_entropy)
        if self.structures:
            targets, labelled = batch["structures"].float(), batch["labelled"]
            loss = loss + structures_loss(logits[:, 1:], targets, labelled, batch["mask"], self.structures, average)
        return loss

    @torch.no_grad()
    def validate(self, network: Any, examples: Sequence[Example], device: torch.device) -> dict[str, np.ndarray]:
        """Each example's capped Hausdorff distance, and its DSC."""
        size, rows, remaining = self.settings.window, [], iter(examples)
        while chunk := list(islice(remaining, 64)):
            images = torch.stack([window(torch.tensor(case.pixels), case.centre, size)[0] for case in chunk])
            predicted = probabilities(network, images.to(device).float())[:, 0].cpu().numpy() > 0.5
            for case, mask in zip(chunk, map(heaviest_component, predicted), strict=True):
                reference = window(torch.tensor(case.mask), case.centre, size)[0].numpy() > 127
                rightly_empty = not (mask.any() or reference.any())
                rows.append(
                    [np.nan] * 2 if rightly_empty else [hausdorff_mm(mask, reference, (1, 1)), dice(mask, reference)]
                )
        distances, overlaps = np.transpose(rows)
        return {
            "HD mm": np.minimum(distances, MAX_ERROR_WINDOWS * size) * (self.settings.pixel_mm or 1),
            "DSC": overlaps,
        }


def fold_stage(settings: Network, structures: tuple[Structure, ...] = ()) -> CnnStage:
    """The stage that each fold trains."""
    return CnnStage(settings, settings.schedule, -(-settings.schedule.steps // settings.epochs), structures=structures)


def baseline_stage(settings: Network, name: str, folds: int) -> CnnStage:
    """One network, with about the training time of all the folds together.

    Time cannot be the measure, or a run would not repeat. Measured, it grows as the root of these networks' arithmetic.
    """
    from torch.utils.flop_counter import FlopCounterMode

    def operations(stage: CnnStage) -> int:
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            stage.network()(torch.empty(2, settings.window, settings.window))
        return counter.get_total_flops()

    baseline = CnnStage(settings, settings.schedule, standard_unet=name == "unet")
    steps = round(folds * settings.schedule.steps * (operations(fold_stage(settings)) / operations(baseline)) ** 0.5)
    return replace(baseline, schedule=replace(settings.schedule, steps=max(steps, 1)))
