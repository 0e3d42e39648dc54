"""A trained MR model of either design, from a scan to a reviewed mask."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from prostaray.geometry.image import Image
from prostaray.models.expectation import expected_dsc
from prostaray.models.mr.cascade import design as cascade
from prostaray.models.mr.maps import certainty_around
from prostaray.models.mr.published import design as published
from prostaray.models.mr.review import review_reasons
from prostaray.models.mr.scan import PreparedScan
from prostaray.models.mr.settings import MrSettings
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.segmentation import Segmentation
from prostaray.models.stage import Stage, Weights


def stages(settings: MrSettings, specification: MrSpecification = MrSpecification()) -> tuple[Stage, ...]:
    """The networks that a fold trains, in their order."""
    return (cascade if settings.design == "cascade" else published).stages(settings, specification)


class MrSegmenter:
    """An ensemble of either design."""

    def __init__(
        self,
        settings: MrSettings,
        specification: MrSpecification,
        members: Sequence[Weights],
        shared: Weights,
        device: torch.device,
    ) -> None:
        self.specification = specification
        self.design = (
            cascade.CascadeDesign(settings, specification, members, shared, device)
            if settings.design == "cascade"
            else published.PublishedDesign(settings, specification, members, device)
        )

    def segment(
        self, images: Sequence[Image], positions_mm: Sequence[float] | None = None, maps: bool = False
    ) -> list[Segmentation]:
        """Segments each volume by itself."""
        return [self.segment_scan(PreparedScan.of(image, self.specification.preprocessing), maps) for image in images]

    @torch.inference_mode()
    def segment_scan(self, scan: PreparedScan, maps: bool = False) -> Segmentation:
        """Segments a scan that is on the working grids already."""
        outline = self.design.outline(scan)
        mask = scan.mask_of(outline.vertices, self.specification.structures, outline.structure_maps)
        result = Segmentation(mask, review_reasons(scan, outline, mask, self.specification), outline.agreement)
        if (expectation := self.specification.review.expectation).signs:
            result = replace(result, expected_dsc=expected_dsc(expectation, outline.signs) if outline.signs else 0.0)
        if not maps:
            return result
        certainty = None
        if outline.vertices is not None and outline.spreads_mm is not None:
            certainty = certainty_around(outline.vertices, outline.spreads_mm)
        return replace(result, probability=scan.map_of(outline.probability), certainty=scan.map_of(certainty))
