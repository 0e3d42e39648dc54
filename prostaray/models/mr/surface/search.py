"""Subvolumes along triangle normals: drawn by Simulated Search for training, and probed at a mesh for adaptation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from prostaray.geometry.mesh import icosphere, unit
from prostaray.geometry.sampling import Volume, as_floats
from prostaray.models.augmentation import Draws
from prostaray.models.hardware import autocast
from prostaray.models.mr.example import Example
from prostaray.models.mr.specification import Probe
from prostaray.models.mr.surface.detectors import (
    DEPTH,
    TRIANGLES,
    WIDTH,
    DesignedFeatures,
    PublishedNetwork,
    SpreadNetwork,
)
from prostaray.models.mr.surface.fitting import frames_along, intensity_around
from prostaray.models.settings import Schedule
from prostaray.models.stage import Average, Batch, Stage

Detector = Literal["adaptive", "global", "designed", "spread"]
# Standard deviations of the augmentation. Only the cascade's detector gets the second row.
SHIFT_MM, TURN_RADIANS = 1.0, 0.15
LOG_SCALE, LOG_GAIN, OFFSET = 0.12, 0.2, 0.25
# Along the probe, around the mesh, where the mask itself is asked for the boundary.
CORRECTION_MM = np.linspace(-4, 4, 17)


@cache
def _offsets(probe: Probe, device: torch.device) -> Tensor:
    across = (torch.arange(WIDTH) - (WIDTH - 1) / 2) * probe.across_mm
    return torch.cartesian_prod((torch.arange(DEPTH) - (DEPTH - 1) / 2) * probe.step_mm, across, across).to(device)


def subvolumes(image: Volume, centres: np.ndarray, frames: np.ndarray, probe: Probe, device: torch.device) -> Tensor:
    """Cuts the probe out of the image, in each triangle's frame."""
    return image.on_frames(centres, frames, _offsets(probe, device)).view(-1, DEPTH, WIDTH**2)


@dataclass(frozen=True)
class BoundaryStage(Stage):
    """A boundary detector, trained by Simulated Search."""

    name: str
    schedule: Schedule
    probe: Probe
    detector: Detector
    triangles_per_case: int

    def network(self) -> nn.Module:
        """The detector."""
        if self.detector == "designed":
            return DesignedFeatures(self.probe.capture_mm, self.probe.step_mm)
        if self.detector == "spread":
            return SpreadNetwork()
        return PublishedNetwork(self.probe.capture_mm, locally_adaptive=self.detector == "adaptive")

    def draw(self, examples: Sequence[Example], draws: Draws) -> Batch:
        """Subvolumes of each example, one after the other."""
        parts = [self._searched(own, rng, draws.device) for own, rng in zip(examples, draws.rngs, strict=True)]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _searched(self, example: Example, rng: np.random.Generator, device: torch.device) -> Batch:
        """Each triangle is moved along its normal, moved across it and turned, independently of the others."""
        count = self.triangles_per_case
        triangles = rng.choice(TRIANGLES, count, replace=False)
        normals = example.normals[triangles]
        sideways = rng.normal(0, SHIFT_MM, (count, 3))
        sideways -= normals * (sideways * normals).sum(1, keepdims=True)
        turned = unit(normals + rng.normal(0, TURN_RADIANS, (count, 3)))
        on_mesh = example.centres[triangles] + sideways
        along = rng.uniform(-self.probe.capture_mm, self.probe.capture_mm, count)

        line = on_mesh[:, None] + turned[:, None] * CORRECTION_MM[:, None]
        correction = (example.mask.at(line, device, zero_outside=True) - 0.5).sum(1) * (
            CORRECTION_MM[1] - CORRECTION_MM[0]
        )
        distances = correction - as_floats(along, device)

        frames, mirrored, scale = frames_along(turned), False, 1.0
        gain, bias = np.ones((count, 1, 1)), np.zeros((count, 1, 1))
        if self.detector == "spread":
            mirrored, scale = bool(rng.integers(2)), float(np.exp(rng.normal(0, LOG_SCALE)))
            frames[:, 1] *= -1 if mirrored else 1
            gain, bias = np.exp(rng.normal(0, LOG_GAIN, gain.shape)), rng.normal(0, OFFSET, bias.shape)
        values = subvolumes(example.fine, on_mesh + turned * along[:, None], frames * scale, self.probe, device)
        mean, deviation = example.intensity
        terms = np.stack([gain / deviation, bias - mean * gain / deviation])
        factor, offset = as_floats(terms, device)
        return {
            "subvolumes": torch.addcmul(offset, values, factor).half(),
            "triangles": torch.as_tensor(triangles, device=device),
            "mirrored": torch.full((count,), mirrored, device=device),
            "distances": distances / scale,
        }

    def loss(self, network: Any, batch: Batch, average: Average) -> Tensor:
        """The detector's own loss."""
        return network.loss(
            batch["subvolumes"].float(), batch["triangles"], batch["mirrored"], batch["distances"], average
        )


@dataclass(frozen=True, eq=False)
class Detections:
    """Where the detectors see the boundary, along each triangle's normal."""

    centres: np.ndarray
    normals: np.ndarray
    distances: np.ndarray  # (detector, triangle)
    spreads: np.ndarray


def detect(
    image: Volume, vertices: np.ndarray, probe: Probe, views: Sequence[tuple[nn.Module, bool]], device: torch.device
) -> Detections:
    """Asks each (detector, mirrored) view where the boundary lies along every triangle's normal."""
    sphere = icosphere()
    centres, normals = sphere.centring @ vertices, sphere.smooth_normals(vertices)
    mean, deviation = intensity_around(image, vertices, device)
    values = (subvolumes(image, centres, frames_along(normals), probe, device) - mean) / deviation
    seen = {False: values}
    if any(mirrored for _, mirrored in views):
        seen[True] = values.view(-1, DEPTH, WIDTH, WIDTH).flip(2).flatten(2)
    triangles = torch.arange(TRIANGLES, device=device)
    with autocast(device):
        answers = [
            torch.stack(detector(seen[mirrored], triangles, torch.full((TRIANGLES,), mirrored, device=device)))
            for detector, mirrored in views
        ]
    distances, spreads = torch.stack(answers, 1).double().cpu().numpy()
    return Detections(centres, normals, distances, spreads)
