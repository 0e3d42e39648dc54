"""The method as published: Hough transform, then affine and deformable adaptation of a mean shape."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from prostaray.geometry.components import mean_pairwise_dice
from prostaray.geometry.mesh import icosphere, voxelise
from prostaray.geometry.sampling import Volume
from prostaray.models.layers import fused
from prostaray.models.mr.example import Example
from prostaray.models.mr.published import hough
from prostaray.models.mr.published.agreement import misfit_mm
from prostaray.models.mr.review import SurfaceEstimate
from prostaray.models.mr.scan import PreparedScan
from prostaray.models.mr.settings import MrSettings
from prostaray.models.mr.specification import MrSpecification, Probe
from prostaray.models.mr.surface.adaptation import Targets, affine_step, deformable_step, gradient_directions, posed
from prostaray.models.mr.surface.search import BoundaryStage, detect
from prostaray.models.stage import Weights

MARGIN_VOXELS, LEAST_SPREAD_MM = 3, 0.5
AGREEMENT_VOXEL_MM = 2.0


def stages(settings: MrSettings, specification: MrSpecification) -> tuple[BoundaryStage, BoundaryStage]:
    """The coarse and the fine boundary detector."""
    own = settings.published
    return (
        BoundaryStage("coarse", own.coarse, specification.coarse_probe, own.detector, own.triangles_per_case),
        BoundaryStage("fine", own.fine, specification.fine_probe, own.detector, own.triangles_per_case),
    )


def templates(training: Sequence[Example]) -> Weights:
    """The mean shape, centred and with a radius of one, and the Hough table."""
    shapes = [(case.vertices - case.extent.centre_mm) / case.extent.radius_mm for case in training]
    return {
        "mean_shape": torch.tensor(np.mean(shapes, axis=0), dtype=torch.float32),
        "hough_table": torch.tensor(hough.build_table([case.edges for case in training])),
    }


class PublishedDesign:
    """The folds' mean shapes and detectors, as one ensemble."""

    def __init__(
        self, settings: MrSettings, specification: MrSpecification, members: Sequence[Weights], device: torch.device
    ) -> None:
        self.adaptation, self.specification, self.device = settings.adaptation, specification, device
        self.table = np.mean([weights["hough_table"].float().numpy() for weights in members], axis=0)
        self.shapes = [weights["mean_shape"].double().numpy() for weights in members]
        self.coarse, self.fine = (
            [fused(stage.trained(weights, device)) for weights in members] for stage in stages(settings, specification)
        )

    def outline(self, scan: PreparedScan) -> SurfaceEstimate:
        """Each fold adapts its own mesh. Vertices correspond, so their median outvotes a fold that strays."""
        image = scan.fine.to(self.device)
        peak = self._start(image, hough.peaks(scan.coarse, self.table, self.specification.hough))
        meshes = np.stack([self._adapted(image, peak, fold) for fold in range(len(self.shapes))])
        vertices, origin_mm = np.median(meshes, axis=0), meshes.min((0, 1)) - MARGIN_VOXELS * AGREEMENT_VOXEL_MM
        indices = (meshes - origin_mm) / AGREEMENT_VOXEL_MM
        grid = tuple(np.ceil(indices.max((0, 1))).astype(int) + MARGIN_VOXELS)
        masks = [voxelise(own, icosphere().triangles, grid) for own in indices]
        # This design has no dense network and no spread, so its maps show how far the folds agree.
        share = ndimage.gaussian_filter(np.mean(masks, axis=0, dtype=np.float32), 0.7)
        return SurfaceEstimate(
            vertices,
            agreement=mean_pairwise_dice(masks) if len(masks) > 1 else None,
            misfit_mm=self._misfit_mm(image, vertices, self.coarse),
            probability=Volume(share, np.full(3, AGREEMENT_VOXEL_MM), origin_mm),
            spreads_mm=LEAST_SPREAD_MM + icosphere().centring @ np.linalg.norm(meshes - vertices, axis=2).mean(0),
        )

    def _start(self, image: Volume, peaks: list[hough.Peak]) -> hough.Peak:
        """The first fold carries each peak through a few affine steps. Votes count, as other organs are round too."""
        own = self.specification.hough

        def cost(peak: hough.Peak) -> float:
            tried = self._posed(image, peak, 0, own.trial_steps)
            return self._misfit_mm(image, tried, self.coarse[:1]) - peak.votes / own.votes_a_mm

        return min(peaks, key=cost) if len(peaks) > 1 else peaks[0]

    def _posed(self, image: Volume, peak: hough.Peak, fold: int, steps: int) -> np.ndarray:
        shape = self.shapes[fold]
        vertices = peak.centre_mm + peak.radius_mm * shape
        for _ in range(steps):
            targets = self._targets(image, vertices, self.specification.coarse_probe, self.coarse[fold])
            vertices = affine_step(shape, vertices, targets, self.adaptation.affine_stiffness)
        return vertices

    def _adapted(self, image: Volume, peak: hough.Peak, fold: int) -> np.ndarray:
        vertices = self._posed(image, peak, fold, self.adaptation.affine_iterations)
        for _ in range(self.adaptation.iterations):
            targets = self._targets(image, vertices, self.specification.fine_probe, self.fine[fold])
            vertices = deformable_step(posed(self.shapes[fold], vertices), targets, self.adaptation.stiffness)
        return vertices

    def _misfit_mm(self, image: Volume, vertices: np.ndarray, detectors: Sequence[nn.Module]) -> float:
        views, probe = [(detector, False) for detector in detectors], self.specification.coarse_probe
        return misfit_mm(image, vertices, lambda moved: detect(image, moved, probe, views, self.device))

    def _targets(self, image: Volume, vertices: np.ndarray, probe: Probe, detector: nn.Module) -> Targets:
        found = detect(image, vertices, probe, [(detector, False)], self.device)
        points = found.centres + found.normals * found.distances[0].clip(-probe.capture_mm, probe.capture_mm)[:, None]
        return Targets(points, gradient_directions(image, points, found.normals, self.device), np.ones(len(points)))
