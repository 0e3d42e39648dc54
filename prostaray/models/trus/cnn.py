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
from prostaray.models.augmentation import Draws, rotations_2d, upsampled
from prostaray.models.hardware import autocast
from prostaray.models.layers import dice_loss
from prostaray.models.settings import Schedule
from prostaray.models.specification import Structure
from prostaray.models.stage import Average, Batch, Stage, Weights, with_prefix_removed
from prostaray.models.structures import drawing_chances, structures_loss
from prostaray.models.trus.network import MultiScaleNetwork, StandardUNet
from prostaray.models.trus.settings import Network
from prostaray.models.trus.slices import Example, window

ENCODER = "cnn.encoder"  # the prefix of the weights that all folds share
PIXELS_A_PASS = 1 << 18
# One missed or made-up gland must not take all of the next epoch's samples.
MAX_ERROR_WINDOWS = 0.25
# The augmentation. Numbers are standard deviations unless they are named otherwise, and shifts are in windows.
ON_GLAND_CHANCE, SHIFT, JITTER, LOG_SCALE, LOG_STRETCH, WARP, TURN_RADIANS = 0.8, 0.06, 0.035, 0.09, 0.05, 0.015, 0.12
LOG_GAIN_FIELD, LOG_GAMMA, LOG_GAIN, MOST_SPECKLE = 0.18, 0.22, 0.12, 0.08
CLOSE_SHIFT = 0.03  # of a window that is scaled to the gland
_KNOTS = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 3)] * 2, indexing="ij"), -1)


def probabilities(networks: Sequence[Any], pixels: Tensor) -> Tensor:
    """From (slice, row, column) of any size to (network, slice, output, row, column)."""
    rows, columns = pixels.shape[1:]
    padded, logits = F.pad(pixels, (0, -columns % 32, 0, -rows % 32)), []
    with autocast(pixels.device):
        for part in padded.split(max(PIXELS_A_PASS // (rows * columns), 1)):
            encoded = networks[0].encoded(part)
            logits.append(torch.stack([network(part, encoded) for network in networks]))
    return torch.cat(logits, 1)[..., :rows, :columns].float().sigmoid()


@dataclass(frozen=True)
class CnnStage(Stage):
    """A segmentation network, trained on windows of slices."""

    settings: Network
    schedule: Schedule
    epoch_steps: int | None = None
    standard_unet: bool = False
    structures: tuple[Structure, ...] = ()
    name: str = "cnn"
    is_dense = True

    def chances(self, examples: Sequence[Example]) -> np.ndarray | None:
        """Slices that show a rare structure are drawn more often."""
        return drawing_chances([[name for name, own in one.structures.items() if own.any()] for one in examples])

    def network(self) -> nn.Module:
        """The paper's network, or the U-Net that it is compared with."""
        if self.standard_unet:
            return StandardUNet(self.settings.widths)
        own = self.settings
        return MultiScaleNetwork(own.strides, own.widths, len(self.structures), bool(own.encoder))

    def start(self, network: Any, earlier: Weights, examples: Sequence[Any]) -> None:
        """A new network may start from the encoder's weights alone."""
        network.load_state_dict(network.state_dict() | with_prefix_removed(self.name, earlier))

    def draw(self, examples: Sequence[Example], draws: Draws) -> Batch:
        """Perturbed windows, mostly around the gland, and their masks."""
        size, shapes = self.settings.window, np.array([own.pixels.shape for own in examples])
        near = [own.centre for own in examples] + draws.normal(SHIFT * size, 2)
        wanted = np.where(draws.chance(ON_GLAND_CHANCE, 1), near, draws.uniform(0, 1, 2) * shapes)
        room = np.maximum(shapes - size, 0) / 2
        centres = np.clip(wanted, shapes / 2 - room, shapes / 2 + room) + draws.normal(JITTER * size, 2)
        scales = (size - 1) * np.exp(draws.normal(LOG_SCALE, 1) + draws.normal(LOG_STRETCH, 2))
        if self.settings.close_share:
            shifts = draws.normal(CLOSE_SHIFT, 2)
            for row in np.flatnonzero(draws.chance(self.settings.close_share)).tolist():
                if (view := examples[row].close_view) is not None:
                    centres[row], scales[row] = view[0] + shifts[row] * view[1], scales[row] * view[1] / size
        maps = scales[..., None] * rotations_2d(draws.normal(TURN_RADIANS))
        knots = centres[:, None, None] + (_KNOTS + draws.normal(WARP, *_KNOTS.shape)) @ maps[:, None]
        gains = draws.normal(LOG_GAIN_FIELD, 1, 3, 3) + draws.normal(LOG_GAIN, 1, 1, 1)
        fields = np.concatenate([np.moveaxis(2 * knots / shapes.max(0) - 1, -1, 1)[:, ::-1], gains], 1)
        spread_out = upsampled(fields, (size, size), draws.device)

        source = np.zeros((len(examples), 2 + len(self.structures), *shapes.max(0)), np.float32)
        for row, own in zip(source, examples, strict=True):
            layers = [own.pixels, own.mask, *(own.structures.get(one.name, 0) for one in self.structures)]
            for plane, values in zip(row, layers, strict=True):
                plane[: len(own.pixels), : own.pixels.shape[1]] = values
        grid = spread_out[:, :2].movedim(1, -1)
        sampled = F.grid_sample(torch.from_numpy(source).to(draws.device), grid, align_corners=False)
        image, masks = sampled[:, 0], (sampled[:, 1:] / 255).half()
        gamma = draws.each(np.exp(draws.normal(LOG_GAMMA)), image)
        image = torch.addcmul(spread_out[:, 2], (image + 1e-4).log_(), gamma).exp_()
        batch = {"image": (image * (1 + draws.noise(image, MOST_SPECKLE))).half(), "mask": masks[:, 0]}
        if self.structures:
            labelled = [[one.name in own.structures for one in self.structures] for own in examples]
            batch |= {"structures": masks[:, 1:], "labelled": torch.tensor(labelled, device=draws.device)}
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
            predicted = probabilities([network], images.to(device).float())[0, :, 0].cpu().numpy() > 0.5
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
