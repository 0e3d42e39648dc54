"""The default design: dense networks find the gland, and a boundary network draws its edge."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from prostaray.geometry.components import mean_pairwise_dice
from prostaray.geometry.mesh import icosphere
from prostaray.geometry.sampling import Volume
from prostaray.models.layers import fused
from prostaray.models.mr.cascade.box import Box
from prostaray.models.mr.cascade.detail import ENCODER, DetailStage
from prostaray.models.mr.cascade.finding import box_around, find_gland, main_part, mean_inside, overlap
from prostaray.models.mr.cascade.gland import GlandStage
from prostaray.models.mr.cascade.locator import LocatorStage
from prostaray.models.mr.extent import Extent
from prostaray.models.mr.review import SurfaceEstimate
from prostaray.models.mr.scan import PreparedScan
from prostaray.models.mr.settings import MrSettings
from prostaray.models.mr.signs import dense_signs, look_of, surface_signs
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

        self.settings, self.device = settings, device
        self.locator, self.gland, self.boundary, *detail = stages(settings, specification)
        self.locators, self.glands, self.detectors = map(networks, (self.locator, self.gland, self.boundary))
        # The small gland network finds the box. Where there is a detail network, that fills it.
        self.last = replace(detail[0], encoder=loaded(ResNet, ENCODER, shared, device)) if detail else self.gland
        self.lasts = networks(self.last) if detail else self.glands

    def outline(self, scan: PreparedScan) -> SurfaceEstimate:
        """Finds the gland, fits the mesh to its probability map, and refines the mesh."""
        image = scan.fine.to(self.device)
        located = self.locator.predict(self.locators, scan.coarse, self.device)
        channels = {name: own.to(self.device) for name, own in scan.channels.items()}
        inputs: dict[str, Any] = {"image": image, "channels": channels, "device": self.device}
        views = _views(self.glands)
        found = find_gland(lambda box: self.gland.predict(views, box=box, **inputs)[:, 0], located, self.gland)
        if found is None:
            return SurfaceEstimate(None)
        box, views = (
            box_around(Extent.of(found.part), self.last),
            [view for one in self.lasts for view in _views([one])],
        )
        by_view = self.last.predict(views, box=box, **inputs)
        by_view = by_view.reshape(len(self.lasts), 2, *by_view.shape[1:])
        by_fold, (mean, *others) = by_view[:, :, 0].mean(1), map(box.holding, by_view.mean((0, 1)))
        part = main_part(mean, 0.5)
        if part is None:
            return SurfaceEstimate(None)
        # Other islands are dropped, but the gland keeps its soft edge.
        probability, gland = box.holding(np.where(part.values | (mean.values <= 0.5), mean.values, 0)), Extent.of(part)
        first = fit_surface(probability, gland)
        vertices, spreads_mm = self._refined(image, first)
        signs = dense_signs(by_view[:, :, 0], overlap(part, found.part), overlap(part, found.rough))
        return SurfaceEstimate(
            vertices,
            agreement=mean_pairwise_dice(list(by_fold > 0.5)) if len(self.glands) > 1 else None,
            structure_maps=others,
            signs=signs | surface_signs(vertices, first, spreads_mm),
            look=look_of(scan.fine, gland),
            probability=probability,
            spreads_mm=spreads_mm,
            presence=mean_inside(part, located),
            inversion=self._inversion(scan.coarse, box, part),
            correction=float(np.linalg.norm(vertices - first, axis=1).mean()) / gland.radius_mm,
        )

    def _inversion(self, contrast: Volume, box: Box, part: Volume) -> float:
        """Detects inverted contrast by running the locator on the negated image."""
        half_mm = (np.array(self.locator.grid.shape) / 2 - 2) * self.locator.grid.spacing_mm
        near = contrast.cropped(box.centre_mm - half_mm, box.centre_mm + half_mm)
        as_given, negated = (
            mean_inside(
                part, self.locator.predict(self.locators, replace(near, values=sign * near.values), self.device)
            )
            for sign in (1, -1)
        )
        return negated - as_given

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
