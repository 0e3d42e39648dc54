"""The default design: dense networks find the gland, and a boundary network draws its edge."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from prostaray.geometry.components import heaviest_component, mean_pairwise_dice
from prostaray.geometry.mesh import icosphere
from prostaray.geometry.sampling import CPU, Volume
from prostaray.models.layers import fused
from prostaray.models.mr.adaptation import Targets, deformable_step
from prostaray.models.mr.dense import Box, GlandStage, LocatorStage
from prostaray.models.mr.gland import Extent, fit_surface
from prostaray.models.mr.review import Outline
from prostaray.models.mr.scan import Scan
from prostaray.models.mr.search import WIDE, BoundaryStage, detect
from prostaray.models.mr.settings import MrSettings
from prostaray.models.stage import Weights

MIN_BOX_RADIUS_MM = 12.0
# The box is moved onto the gland until it shifts by less than this share of its size.
SETTLED, MAX_MOVES = 0.06, 5
# Shifts in box voxels, and scales.
VARIATIONS = ((0, 1), (0.4, 0.95), (-0.4, 1.05), (0.8, 1.1), (-0.8, 0.9))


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
        box = self._settled_box(image, _main_part(located, float(located.values.max()) / 2))
        if box is None:
            return Outline(None)
        by_fold = self._in_varied_boxes(image, box)
        mean = box.holding(by_fold.mean(0))
        part = _main_part(mean, 0.5)
        if part is None:
            return Outline(None)
        # Other islands are dropped, but the gland keeps its soft edge.
        first = fit_surface(box.holding(np.where(part.values | (mean.values <= 0.5), mean.values, 0)), Extent.of(part))
        vertices, spread_mm = self._refined(image, first)
        inside = part.origin_mm + np.argwhere(part.values)[::7] * part.spacing_mm
        return Outline(
            vertices,
            agreement=mean_pairwise_dice(list(by_fold > 0.5)) if len(self.glands) > 1 else None,
            presence=float(located.at(inside, zero_outside=True).mean()),
            spread=None if spread_mm is None else spread_mm / Extent.of(part).radius_mm,
        )

    def _in_varied_boxes(self, image: Volume, box: Box) -> np.ndarray:
        """A map in `box` for each fold, which sees it mirrored too, and a little shifted and scaled in its own way."""
        maps = []
        for turn in range(max(len(self.glands), len(VARIATIONS))):
            shift, scale = VARIATIONS[turn % len(VARIATIONS)]
            seen = Box(box.centre_mm + 2 * box.half_mm / box.shape * shift, box.half_mm * scale, box.shape)
            both_ways = self.gland.predict(_views([self.glands[turn % len(self.glands)]]), image, seen, self.device)
            maps.append(seen.holding(both_ways.mean(0)).on_slices(*box.points(CPU)).numpy())
        return np.stack([np.mean(maps[fold :: len(self.glands)], axis=0) for fold in range(len(self.glands))])

    def _settled_box(self, image: Volume, part: Volume | None) -> Box | None:
        box = None
        for _ in range(MAX_MOVES):
            if part is None:
                return None
            gland = Extent.of(part)
            before = box
            box = Box.around(Extent(gland.centre_mm, np.maximum(gland.radii_mm, MIN_BOX_RADIUS_MM)), self.gland.shape)
            if before is not None:
                moved = np.abs([box.centre_mm - before.centre_mm, box.half_mm - before.half_mm]) / box.half_mm
                if moved.max() < SETTLED:
                    break
            maps = self.gland.predict(_views(self.glands), image, box, self.device)
            part = _main_part(box.holding(maps.mean(0)), 0.5)
        return box

    def _refined(self, image: Volume, first: np.ndarray) -> tuple[np.ndarray, float | None]:
        """The displacement from `first` is smoothed, not the surface, and each triangle counts by how sure it is."""
        vertices, spread_mm, refinement = first, None, self.settings.refinement
        for _ in range(refinement.iterations):
            found = detect(image, vertices, WIDE, _views(self.detectors), self.device)
            spreads = found.spreads.mean(0)
            points = found.centres + found.normals * found.distances.mean(0)[:, None]
            targets = Targets(points, found.normals, spreads**-2)
            vertices = deformable_step(first, targets, refinement.stiffness, refinement.anchor)
            spread_mm = float(spreads.mean())
        return (vertices if icosphere().volume(vertices) > 0 else first), spread_mm
