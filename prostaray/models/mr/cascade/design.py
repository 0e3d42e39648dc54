"""The default design: dense networks find the gland, and a boundary network draws its edge."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from prostaray.geometry.components import heaviest_component, mean_pairwise_dice
from prostaray.geometry.mesh import icosphere
from prostaray.geometry.sampling import Volume
from prostaray.models.layers import fused
from prostaray.models.mr.cascade.dense import LOCATOR_MM, LOCATOR_SHAPE, Box, GlandStage, LocatorStage
from prostaray.models.mr.review import Outline
from prostaray.models.mr.scan import Scan
from prostaray.models.mr.settings import MrSettings
from prostaray.models.mr.surface.adaptation import Targets, deformable_step
from prostaray.models.mr.surface.fitting import Extent, fit_surface
from prostaray.models.mr.surface.search import WIDE, BoundaryStage, detect
from prostaray.models.stage import Weights

LOCATOR_LEVEL = 0.7  # of its highest probability
LOCATOR_HALF_MM = LOCATOR_MM * (np.array(LOCATOR_SHAPE) / 2 - 2)
MIN_BOX_RADIUS_MM = 12.0
# The box is moved onto the gland until it shifts by less than this share of its size.
SETTLED, MAX_MOVES = 0.06, 4
START_SCALES, GOOD_OVERLAP = (1, 0.7), 0.75


def stages(settings: MrSettings) -> tuple[LocatorStage, GlandStage, BoundaryStage]:
    cascade = settings.cascade
    return (
        LocatorStage(cascade.locator),
        GlandStage(cascade.gland, cascade.widths, (cascade.box_slices, cascade.box_pixels, cascade.box_pixels)),
        BoundaryStage("boundary", cascade.boundary, WIDE, "spread", cascade.triangles_per_case),
    )


def _main_part(probability: Volume, level: float) -> Volume | None:
    values = np.asarray(probability.values)
    part = heaviest_component(values > level, values**2)
    return Volume(part, probability.spacing_mm, probability.origin_mm) if part.any() else None


def _mean_inside(part: Volume, values: Volume) -> float:
    inside = part.origin_mm + np.argwhere(np.asarray(part.values))[::7] * part.spacing_mm
    return float(values.at(inside, zero_outside=True).mean())


def _overlap(part: Volume, other: Volume) -> float:
    """The DSC of two masks on different grids."""
    own, others = (float(mask.values.sum()) * mask.spacing_mm.prod() for mask in (part, other))
    return float(2 * own * _mean_inside(part, other) / (own + others))


def _views(networks: Sequence[nn.Module]) -> list[tuple[nn.Module, bool]]:
    """Mirroring every second fold gives an ensemble most of what mirroring all would, at half the cost."""
    if len(networks) == 1:
        return [(networks[0], False), (networks[0], True)]
    return [(network, index % 2 == 1) for index, network in enumerate(networks)]


class CascadeDesign:
    def __init__(self, settings: MrSettings, members: Sequence[Weights], device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.locator, self.gland, _ = all_stages = stages(settings)
        self.locators, self.glands, self.detectors = (
            [fused(stage.trained(weights, device)) for weights in members] for stage in all_stages
        )

    def outline(self, scan: Scan) -> Outline:
        image = scan.fine.to(self.device)
        located = self.locator.predict(self.locators, scan.coarse, self.device)
        box = self._best_box(image, located)
        if box is None:
            return Outline(None)
        by_fold = np.stack([self.gland.predict(_views([one]), image, box, self.device).mean(0) for one in self.glands])
        mean = box.holding(by_fold.mean(0))
        part = _main_part(mean, 0.5)
        if part is None:
            return Outline(None)
        # Other islands are dropped, but the gland keeps its soft edge.
        first = fit_surface(box.holding(np.where(part.values | (mean.values <= 0.5), mean.values, 0)), Extent.of(part))
        vertices = self._refined(image, first)
        return Outline(
            vertices,
            agreement=mean_pairwise_dice(list(by_fold > 0.5)) if len(self.glands) > 1 else None,
            presence=_mean_inside(part, located),
            inversion=self._inversion(scan.coarse, box, part),
            correction=float(np.linalg.norm(vertices - first, axis=1).mean()) / Extent.of(part).radius_mm,
        )

    def _inversion(self, contrast: Volume, box: Box, part: Volume) -> float:
        """A gland's outline survives in a negative, but the locator then likes the negative's negative better."""
        near = contrast.cropped(box.centre_mm - LOCATOR_HALF_MM, box.centre_mm + LOCATOR_HALF_MM)
        as_given, negated = (
            _mean_inside(
                part, self.locator.predict(self.locators, replace(near, values=sign * near.values), self.device)
            )
            for sign in (1, -1)
        )
        return negated - as_given

    def _best_box(self, image: Volume, located: Volume) -> Box | None:
        """A box that starts too large can settle around gland and bladder together. The locator then disagrees."""
        rough = _main_part(located, LOCATOR_LEVEL * float(located.values.max()))
        best: tuple[float, Box | None] = (-1, None)
        if rough is None:
            return None
        gland = Extent.of(rough)
        for scale in START_SCALES:
            part = self._settled(image, Extent(gland.centre_mm, gland.radii_mm * scale))
            if part and (overlap := _overlap(part, rough)) > best[0]:
                best = (overlap, self._box_around(Extent.of(part)))
            if best[0] >= GOOD_OVERLAP:
                break
        return best[1]

    def _box_around(self, gland: Extent) -> Box:
        return Box.around(Extent(gland.centre_mm, np.maximum(gland.radii_mm, MIN_BOX_RADIUS_MM)), self.gland.shape)

    def _settled(self, image: Volume, start: Extent) -> Volume | None:
        box = self._box_around(start)
        for _ in range(MAX_MOVES):
            part = _main_part(
                box.holding(self.gland.predict(_views(self.glands), image, box, self.device).mean(0)), 0.5
            )
            if part is None:
                break
            before, box = box, self._box_around(Extent.of(part))
            if (np.abs([box.centre_mm - before.centre_mm, box.half_mm - before.half_mm]) < SETTLED * box.half_mm).all():
                break
        return part

    def _refined(self, image: Volume, first: np.ndarray) -> np.ndarray:
        """The displacement from `first` is smoothed, not the surface, and each triangle counts by how sure it is."""
        vertices, refinement = first, self.settings.refinement
        for _ in range(refinement.iterations):
            found = detect(image, vertices, WIDE, _views(self.detectors), self.device)
            points = found.centres + found.normals * found.distances.mean(0)[:, None]
            targets = Targets(points, found.normals, found.spreads.mean(0) ** -2)
            vertices = deformable_step(first, targets, refinement.stiffness, refinement.anchor)
        return vertices if icosphere().volume(vertices) > 0 else first
