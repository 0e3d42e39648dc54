"""What an ultrasound run does with each sweep outside the folds, on whichever worker gets it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from prostaray.data.cases import Case
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.evaluation.scoring import CaseScore, score_case
from prostaray.evaluation.slices.scoring import ENSEMBLE, FULL, ONE_CNN, SliceExample, SliceScore, score_slices
from prostaray.geometry.image import Grid, Image
from prostaray.geometry.regions import sections
from prostaray.models.layers import fused
from prostaray.models.stage import Stage, Weights
from prostaray.models.trus.ensemble import Ensemble, Prediction
from prostaray.models.trus.refinement import at_full_size, certainty_map, final_mask
from prostaray.models.trus.segmenter import TrusSegmenter
from prostaray.models.trus.settings import Sweep
from prostaray.models.trus.shape_baseline import ShapeBaseline
from prostaray.models.trus.slices import upright
from prostaray.models.trus.specification import Certainty
from prostaray.runs.model_files import Model

BASELINE_NAMES = {"shape": "shape baseline", "unet": "U-Net", "single": "one CNN, whole budget"}
SHOWN_EACH = 2


@dataclass(frozen=True, eq=False)
class SweepFile:
    """One file of a sweep, upright."""

    case: Case
    image: Image
    mask: Image
    stored: Grid


def read_sweep(sweep: Sequence[Case], direction: Sweep) -> list[SweepFile]:
    """Reads a sweep's scans and masks, and turns them upright."""
    scans, direction = [read_scan(case) for case in sweep], "base_first" if sweep[0].frames else direction
    return [
        SweepFile(case, upright(scan, direction), upright(read_mask(case, scan.grid), direction), scan.grid)
        for case, scan in zip(sweep, scans, strict=True)
    ]


def sections_of(masks: Sequence[Image]) -> list[list[str]]:
    """From the reference, by file and slice. A slice alone has no known section."""
    has_gland = np.concatenate([mask.voxels.any((1, 2)) for mask in masks])
    names = iter(sections(has_gland) if len(has_gland) > 1 else [""])
    return [[next(names) for _ in mask.voxels] for mask in masks]


@dataclass(frozen=True, eq=False)
class FileScores:
    """One test file's scores, and its slices that the report may show."""

    score: CaseScore
    slices: list[SliceScore]
    examples: list[SliceExample]


@dataclass(frozen=True, eq=False)
class SweepScorer:
    """Segments a test sweep with the baselines and with each stage of the method. All get the same post-processing."""

    model: Model
    baselines: Mapping[str, tuple[Stage, Weights]]
    shape_baseline: ShapeBaseline | None
    tolerance_mm: float

    @cached_property
    def _single_networks(self) -> dict[str, Ensemble]:
        ensemble = cast(TrusSegmenter, self.model.segmenter).ensemble
        networks = {
            name: fused(stage.trained(weights, ensemble.device)) for name, (stage, weights) in self.baselines.items()
        }
        singles = {
            name: replace(ensemble, networks=[one])
            for name, one in (networks | {ONE_CNN: ensemble.networks[0]}).items()
        }
        if (name := BASELINE_NAMES["unet"]) in singles and ensemble.settings.close_share:
            plain = replace(singles[name], settings=replace(ensemble.settings, close_share=0.0))
            singles = {name: plain, f"{name} with our second pass": singles.pop(name)} | singles
        return singles

    def __call__(self, sweep: list[Case]) -> tuple[list[Image], list[FileScores]]:
        segmenter = cast(TrusSegmenter, self.model.segmenter)
        parts = read_sweep(sweep, segmenter.settings.sweep)
        ensembles = self._single_networks | {ENSEMBLE: segmenter.ensemble}
        predicted = {
            name: one.predict([part.image for part in parts], is_sweep=True) for name, one in ensembles.items()
        }
        gland_in_sweep = any(one.section for own in predicted[ENSEMBLE] for one in own)
        as_stored, outcomes = [], []
        for index, (part, its_sections) in enumerate(
            zip(parts, sections_of([part.mask for part in parts]), strict=True)
        ):
            own, grid = predicted[ENSEMBLE][index], part.image.grid
            result = segmenter.finish(own, grid, grid, may_be_empty=gland_in_sweep)
            masks = (
                {BASELINE_NAMES["shape"]: self.shape_baseline.segment(part.image, segmenter.ensemble.grey_percentiles)}
                if self.shape_baseline
                else {}
            )
            masks |= {
                name: np.stack([final_mask(one, segmenter.settings.thresholds, {})[0] for one in every[index]])
                for name, every in predicted.items()
            }
            masks[FULL] = result.mask.voxels
            refined = [one.shape_model_used for one in result.slices]
            score = score_case(
                part.case,
                part.mask,
                result.mask,
                part.image,
                group="test",
                review_reasons=result.review_reasons,
                section=its_sections[0],
                from_base=True,
                tolerance_mm=self.tolerance_mm,
            )
            by_method = {name: Image(voxels, grid) for name, voxels in masks.items()}
            slices = score_slices(part.case, part.mask, by_method, refined, its_sections)
            as_stored.append(result.mask.stored_as(part.stored))
            outcomes.append(FileScores(score, slices, _examples(part, own, masks, segmenter.certainty)))
        return as_stored, outcomes


def _examples(
    part: SweepFile, predictions: Sequence[Prediction], masks: Mapping[str, np.ndarray], certainty: Certainty
) -> list[SliceExample]:
    ranked = sorted(
        np.flatnonzero(part.mask.voxels.any((1, 2)) & masks[FULL].any((1, 2))).tolist(),
        key=lambda i: predictions[i].agreement,
    )
    return [
        SliceExample(
            "",
            part.case.name,
            part.image.voxels[index],
            predictions[index].spacing_mm,
            part.mask.voxels[index],
            at_full_size(certainty_map(predictions[index].probability, certainty), predictions[index].shape),
            {name: voxels[index] for name, voxels in masks.items()},
            predictions[index].agreement,
        )
        for index in sorted({*ranked[:1], *ranked[-1:]})
    ]


def easy_and_hard(examples: Sequence[SliceExample]) -> list[SliceExample]:
    """Those that the folds agree on most, and least."""
    ranked = sorted(examples, key=lambda example: (-(example.agreement or 0), example.case))
    easy = min(SHOWN_EACH, len(ranked) // 2)
    return [replace(one, label="easy") for one in ranked[:easy]] + [
        replace(one, label="hard") for one in ranked[easy:][-SHOWN_EACH:]
    ]
