"""A trained ultrasound model, from images to reviewed masks."""

from collections.abc import Sequence

import numpy as np
import torch

from prostaray.geometry.image import Grid, Image
from prostaray.models.expectation import doubts, expected_dsc
from prostaray.models.layers import fused
from prostaray.models.segmentation import Segmentation, SliceOutcome
from prostaray.models.stage import Weights, with_prefix_removed
from prostaray.models.structures import structure_masks
from prostaray.models.trus.cnn import fold_stage
from prostaray.models.trus.ensemble import Ensemble, Prediction
from prostaray.models.trus.refinement import at_full_size, certainty_map, final_mask, shapes_from_weights
from prostaray.models.trus.settings import TrusSettings
from prostaray.models.trus.signs import WORDS, signs_of
from prostaray.models.trus.slices import upright
from prostaray.models.trus.specification import TrusSpecification


class TrusSegmenter:
    """The ensemble, its thresholds and its shape models."""

    def __init__(
        self,
        settings: TrusSettings,
        specification: TrusSpecification,
        members: Sequence[Weights],
        shared: Weights,
        device: torch.device,
    ) -> None:
        self.settings, self.certainty, self.limits = settings, specification.certainty, specification.review
        stage = fold_stage(settings.network, specification.structures)
        self.structures = specification.structures
        self.ensemble = Ensemble(
            [fused(stage.trained(weights | shared, device)) for weights in members],
            settings.network,
            specification.grey_percentiles,
            device,
        )
        self.shapes = shapes_from_weights(with_prefix_removed("shapes", shared))

    def segment(
        self, images: Sequence[Image], positions_mm: Sequence[float] | None = None, maps: bool = False
    ) -> list[Segmentation]:
        """Segments each image, or with `positions_mm` all as one sweep."""
        order = np.arange(len(images)) if positions_mm is None else np.argsort(positions_mm, kind="stable")
        direction = self.settings.sweep if positions_mm is None else "base_first"
        views = [upright(images[index], direction) for index in order]
        predictions = self.ensemble.predict(views, is_sweep=positions_mm is not None)
        # In a sweep that shows a gland, a slice beyond it is rightly empty.
        gland_elsewhere = positions_mm is not None and any(one.section for part in predictions for one in part)
        results = {
            index: self.finish(slices, view.grid, images[index].grid, maps, gland_elsewhere)
            for index, view, slices in zip(order, views, predictions, strict=True)
        }
        return [results[index] for index in sorted(results)]

    def finish(
        self,
        predictions: Sequence[Prediction],
        view: Grid,
        stored: Grid,
        maps: bool = False,
        may_be_empty: bool = False,
    ) -> Segmentation:
        """Thresholds and refines an upright image's slices, and returns them on its stored grid."""

        def as_stored(slices: Sequence[np.ndarray]) -> np.ndarray:
            return Image(np.stack(slices), view).reordered(stored.axes).voxels

        masks, refined = zip(
            *(final_mask(one, self.settings.thresholds, self.shapes, self.certainty) for one in predictions),
            strict=True,
        )
        areas = [np.count_nonzero(mask) for mask in masks]
        agreement = float(np.average([one.agreement for one in predictions], weights=areas if any(areas) else None))
        outcomes = tuple(
            SliceOutcome(one.agreement, used, one.agreement < self.limits.min_agreement)
            for one, used in zip(predictions, refined, strict=True)
        )
        reasons = (
            self._shape_reasons(np.stack(masks), view) if any(areas) else [] if may_be_empty else ["no sign of a gland"]
        )
        expectation = self.limits.expectation
        signs = signs_of(predictions) if expectation.signs else {}
        reasons += doubts(expectation, signs, WORDS) if signs else []
        if agreement < (expectation if signs else self.limits).min_agreement:
            reasons.append(f"the folds disagree (DSC {agreement:.2f} between them)")
        return Segmentation(
            Image(np.stack(masks), view, self._layers(predictions, masks)).stored_as(stored),
            tuple(reasons),
            agreement,
            outcomes[:: -1 if stored.reordering_to(view.axes)[1][0] else 1],
            as_stored([at_full_size(one.probability, one.shape) for one in predictions]) if maps else None,
            as_stored([at_full_size(certainty_map(one.probability, self.certainty), one.shape) for one in predictions])
            if maps
            else None,
            expected_dsc(expectation, signs) if signs else None,
        )

    def _layers(self, predictions: Sequence[Prediction], glands: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        if not self.structures:
            return {}
        maps = np.array([[at_full_size(own, one.shape) for own in one.structures] for one in predictions])
        return structure_masks(self.structures, maps.swapaxes(0, 1), np.stack(glands))

    def _shape_reasons(self, masks: np.ndarray, view: Grid) -> list[str]:
        outline, network = masks.any(0), self.settings.network
        widths = [outline.sum(1), outline.sum(0)]
        reasons = []
        if any(max(width[0], width[-1]) > self.limits.max_edge_share * width.max() for width in widths):
            reasons.append("the gland is cut off by the field of view")
        span_mm = max(np.count_nonzero(width) * step for width, step in zip(widths, view.spacing_mm[1:], strict=True))
        if span_mm > self.limits.plausible_windows * network.window * (network.pixel_mm or 0):
            reasons.append(f"implausible size ({span_mm:.0f} mm across)")
        return reasons
