"""Teach an MR model's review flag: each fold segments its held-out scans, as they are and spoilt."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from prostaray.data.cases import Case
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.geometry.metrics import dice
from prostaray.jobs.train.run import Run
from prostaray.models.expectation import Attempt, fitted
from prostaray.models.mr.degrading import DEGRADATIONS
from prostaray.models.mr.extent import Extent
from prostaray.models.mr.scan import PreparedScan
from prostaray.runs.cache import ResultCache
from prostaray.runs.model_files import Model
from prostaray.storage.hashes import digest

LEAST_CASES, LEAST_TO_REPLACE, MOST_CASES = 8, 25, 60  # the second is to replace a fine-tuned model's own predictor
LEAST_GRADE = 0.15


def held_out_attempts(run: Run, model: Model) -> list[Attempt]:
    """They are kept with the run, as `tune` needs them too. There are none where the cases are too few."""
    cases = [case for case, facts in run.cohort if case.fold is not None and facts.mask_by != "model"]
    least = LEAST_TO_REPLACE if run.record.specification.review.expectation.signs else LEAST_CASES
    if model.settings.design != "cascade" or len(cases) < least:
        return []
    cache, name = ResultCache(run.folder.attempts, list[Attempt]), digest(model.weights_bytes())
    if (attempts := cache.get(name)) is None:
        cases = sorted(sorted(cases, key=lambda case: digest(case.name))[:MOST_CASES], key=lambda case: case.fold or 0)
        folds = {fold: replace(model, members=[own]) for fold, own in zip(run.folds, model.members, strict=True)}
        by_case = run.over_cases("Teaching the review flag", _Attempter(folds, run.settings.seed), cases)
        attempts = [attempt for own in by_case for attempt in own]
        run.require_lock()
        cache.put(name, attempts)
    return attempts


def with_expectation(model: Model, attempts: list[Attempt]) -> Model:
    """The model with a predictor of these attempts, or as it is without any."""
    if not attempts:
        return model
    review = replace(model.specification.review, expectation=fitted(attempts))
    return replace(model, specification=replace(model.specification, review=review))


@dataclass(frozen=True, eq=False)
class _Attempter:
    folds: Mapping[int, Model]
    seed: int

    @torch.inference_mode()
    def __call__(self, case: Case) -> list[Attempt]:
        assert case.fold is not None
        model, image = self.folds[case.fold], read_scan(case)
        grids, reference = model.specification.preprocessing, read_mask(case, image.grid)
        scan, rng = PreparedScan.of(image, grids), np.random.default_rng([self.seed, zlib.crc32(case.name.encode())])
        gland, attempts = Extent.of(scan.working_mask(reference)), []
        for spoil in (None, *DEGRADATIONS):
            seen = scan.showing(spoil(scan.fine, gland, rng.uniform(LEAST_GRADE, 1), rng), grids) if spoil else scan
            outline = model.segmenter.design.outline(seen)  # type: ignore[attr-defined]
            if outline.signs:
                dsc = dice(scan.mask_of(outline.vertices).voxels, reference.voxels)
                attempts.append(Attempt(case.name, case.fold, spoil is None, dsc, outline.signs, outline.look))
        return attempts
