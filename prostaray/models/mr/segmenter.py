"""A trained MR model of either design, from a scan to a reviewed mask."""

from collections.abc import Sequence

import torch

from prostaray.geometry.image import Image
from prostaray.models.mr.cascade import design as cascade
from prostaray.models.mr.published import design as published
from prostaray.models.mr.review import review_reasons
from prostaray.models.mr.scan import Scan
from prostaray.models.mr.settings import MrSettings
from prostaray.models.segmentation import Segmentation
from prostaray.models.stage import Stage, Weights


def stages(settings: MrSettings) -> tuple[Stage, ...]:
    return cascade.stages(settings) if settings.design == "cascade" else published.stages(settings)


class MrSegmenter:
    def __init__(self, settings: MrSettings, members: Sequence[Weights], device: torch.device) -> None:
        design = cascade.CascadeDesign if settings.design == "cascade" else published.PublishedDesign
        self.design = design(settings, members, device)

    def segment(
        self, images: Sequence[Image], positions_mm: Sequence[float] | None = None, maps: bool = False
    ) -> list[Segmentation]:
        return [self.segment_scan(Scan.of(image)) for image in images]

    @torch.inference_mode()
    def segment_scan(self, scan: Scan) -> Segmentation:
        outline = self.design.outline(scan)
        mask = scan.mask_of(outline.vertices)
        return Segmentation(mask, review_reasons(scan, outline, mask), outline.agreement)
