"""The default design: dense networks find the gland, and a boundary network draws its edge."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from prostaray.geometry.components import heaviest_component, mean_pairwise_dice
from prostaray.geometry.mesh import icosphere
from prostaray.geometry.sampling import Volume
from prostaray.models.layers import fused
from prostaray.models.mr.cascade.box import Box
from prostaray.models.mr.cascade.detail import ENCODER, DetailStage
from prostaray.models.mr.cascade.gland import GlandStage
from prostaray.models.mr.cascade.locator import LocatorStage
from prostaray.models.mr.extent import Extent
from prostaray.models.mr.review import SurfaceEstimate
from prostaray.models.mr.scan import PreparedScan
from prostaray.models.mr.settings import MrSettings
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.mr.surface.adaptation import Targets, deformable_step
from prostaray.models.mr.surface.fitting import fit_surface
from prostaray.models.mr.surface.search import BoundaryStage, detect
from prostaray.models.resnet import ResNet
from prostaray.models.stage import Stage, Weights, loaded


def stages(settings: MrSettings, specification: MrSpecification) -> tuple[Any, ...]:
    """The locator, the gland network, the boundary network and, if there is an encoder, the detail network."""
    own, detail = settings.cascade, settings.cascade.detail
    finer = DetailStage(
        detail.schedule, detail.widths, (own.box_slices, detail.box_pixels, detail.box_pixels), specification
    )
    return (
        LocatorStage(own.locator, specification.locator),
        GlandStage(own.gland, own.widths, (own.box_slices, own.box_pixels, own.box_pixels), specification),
        BoundaryStage("boundary", own.boundary, specification.cascade_probe, "spread", own.triangles_per_case),
        *([finer] if detail.encoder else []),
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
    """The folds' networks, as one ensemble."""

    def __init__(
        self,
        settings: MrSettings,
        specification: MrSpecification,
        members: Sequence[Weights],
        shared: Weights,
        device: torch.device,
    ) -> None:
        def networks(stage: Stage) -> list[nn.Module]:
            return [fused(stage.trained(weights, device)) for weights in members]

        self.settings, self.search, self.device = settings, specification.box, device
        self.locator, self.gland, self.boundary, *detail = stages(settings, specification)
        self.locators, self.glands, self.detectors = map(networks, (self.locator, self.gland, self.boundary))
        # The small gland network finds the box. Where there is a detail network, that fills it.
        self.last = replace(detail[0], encoder=loaded(ResNet, ENCODER, shared, device)) if detail else self.gland
        self.lasts = networks(self.last) if detail else self.glands

    def outline(self, scan: PreparedScan) -> SurfaceEstimate:
        """Finds the gland, fits the mesh to its probability map, and refines the mesh."""
        image = scan.fine.to(self.device)
        located = self.locator.predict(self.locators, scan.coarse, self.device)
        inputs = {"image": image, "channels": {name: own.to(self.device) for name, own in scan.channels.items()}}
        gland = self._best_extent(partial(self.gland.predict, **inputs, device=self.device), located)
        if gland is None:
            return SurfaceEstimate(None)
        box, views = self._box_around(gland, self.last), [view for one in self.lasts for view in _views([one])]
        outputs = self.last.predict(views, **inputs, box=box, device=self.device)
        outputs = outputs.reshape(len(self.lasts), 2, *outputs.shape[1:]).mean(1)
        by_fold = outputs[:, 0]
        mean = box.holding(by_fold.mean(0))
        part = _main_part(mean, 0.5)
        if part is None:
            return SurfaceEstimate(None)
        # Other islands are dropped, but the gland keeps its soft edge.
        probability = box.holding(np.where(part.values | (mean.values <= 0.5), mean.values, 0))
        first = fit_surface(probability, Extent.of(part))
        vertices, spreads_mm = self._refined(image, first)
        return SurfaceEstimate(
            vertices,
            agreement=mean_pairwise_dice(list(by_fold > 0.5)) if len(self.glands) > 1 else None,
            structure_maps=[box.holding(one) for one in outputs[:, 1:].mean(0)],
            probability=probability,
            spreads_mm=spreads_mm,
            presence=_mean_inside(part, located),
            inversion=self._inversion(scan.coarse, box, part),
            correction=float(np.linalg.norm(vertices - first, axis=1).mean()) / Extent.of(part).radius_mm,
        )

    def _inversion(self, contrast: Volume, box: Box, part: Volume) -> float:
        """Detects inverted contrast by running the locator on the negated image."""
        half_mm = (np.array(self.locator.grid.shape) / 2 - 2) * self.locator.grid.spacing_mm
        near = contrast.cropped(box.centre_mm - half_mm, box.centre_mm + half_mm)
        as_given, negated = (
            _mean_inside(
                part, self.locator.predict(self.locators, replace(near, values=sign * near.values), self.device)
            )
            for sign in (1, -1)
        )
        return negated - as_given

    def _best_extent(self, predict: Callable[..., np.ndarray], located: Volume) -> Extent | None:
        """A box that starts too large can settle around gland and bladder together. The locator then disagrees."""
        rough = _main_part(located, self.locator.grid.level * float(located.values.max()))
        best: tuple[float, Extent | None] = (-1, None)
        if rough is None:
            return None
        gland = Extent.of(rough)
        for scale in self.search.start_scales:
            part = self._settled(predict, Extent(gland.centre_mm, gland.radii_mm * scale))
            if part and (overlap := _overlap(part, rough)) > best[0]:
                best = (overlap, Extent.of(part))
            if best[0] >= self.search.good_overlap:
                break
        return best[1]

    def _box_around(self, gland: Extent, stage: GlandStage) -> Box:
        return stage.box_around(Extent(gland.centre_mm, np.maximum(gland.radii_mm, self.search.min_radius_mm)))

    def _settled(self, predict: Callable[..., np.ndarray], start: Extent) -> Volume | None:
        box = self._box_around(start, self.gland)
        for _ in range(self.search.max_moves):
            part = _main_part(box.holding(predict(_views(self.glands), box=box)[:, 0].mean(0)), 0.5)
            if part is None:
                break
            before, box = box, self._box_around(Extent.of(part), self.gland)
            shifts_mm = np.abs([box.centre_mm - before.centre_mm, box.half_mm - before.half_mm])
            if (shifts_mm < self.search.settled * box.half_mm / self.gland.growth).all():
                break
        return part

    def _refined(self, image: Volume, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The displacement from `first` is smoothed, not the surface, and each triangle counts by how sure it is."""
        vertices, refinement, spreads_mm = first, self.settings.refinement, np.ones(len(icosphere().triangles))
        for _ in range(refinement.iterations):
            found = detect(image, vertices, self.boundary.probe, _views(self.detectors), self.device)
            points = found.centres + found.normals * found.distances.mean(0)[:, None]
            spreads_mm = found.spreads.mean(0)
            targets = Targets(points, found.normals, spreads_mm**-2)
            vertices = deformable_step(first, targets, refinement.stiffness, refinement.anchor)
        return vertices if icosphere().volume(vertices) > 0 else first, spreads_mm
