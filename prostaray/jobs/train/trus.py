"""An ultrasound run: affinities, folds, shape models, thresholds on calibration subjects, scores on test subjects."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from prostaray.data.cases import Case, sweeps
from prostaray.data.cohorts.datasets import find_masks
from prostaray.data.formats.masks import read_mask
from prostaray.data.options import ReadOptions
from prostaray.distributed.affinity import affinity_actor
from prostaray.distributed.datasets import SharedList
from prostaray.distributed.mapping import in_threads
from prostaray.errors import InputError
from prostaray.evaluation.slices.scoring import SliceExample, UltrasoundResults
from prostaray.geometry.image import Image
from prostaray.jobs.train.cohort import Cohort
from prostaray.jobs.train.encoder import encoder_weights
from prostaray.jobs.train.steps import Calibration, Scores, Steps
from prostaray.jobs.train.trus_calibration import calibrated
from prostaray.jobs.train.trus_scoring import (
    BASELINE_NAMES,
    FileScores,
    SweepScorer,
    easy_and_hard,
    read_sweep,
    sections_of,
)
from prostaray.models.stage import with_prefix, with_prefix_removed
from prostaray.models.trus import affinity
from prostaray.models.trus.cnn import ENCODER, CnnStage, baseline_stage, fold_stage
from prostaray.models.trus.refinement import (
    ShapeModels,
    build_shape_models,
    contour_of,
    shapes_from_weights,
    shapes_to_weights,
)
from prostaray.models.trus.settings import TrusSettings
from prostaray.models.trus.shape_baseline import ShapeBaseline
from prostaray.models.trus.slices import Example, MaskSize, choose_pixel_mm, examples_of, joined, upright, working_shape
from prostaray.progress import tracked
from prostaray.runs.model_files import Model, compact
from prostaray.storage.location import Location

SLICES_A_CHUNK, SHOWN_IMAGES, SHOWN_NEIGHBOURS = 512, 3, 4
AFFINITY = "affinity"  # the plan's name
Contours = list[tuple[str, np.ndarray]]


class MethodSteps(Steps):
    """Validation images steer the training, so thresholds and scores each have subjects of their own."""

    calibrates_when_trained = True

    def fit(self, source: Model | None) -> Model:
        """Builds the shape models, learns the affinities, and trains the folds and the baselines."""
        run, settings = self.run, self._settings
        examples, contours = self._prepared
        shapes = build_shape_models(_contours_in(settings.shapes, run.cohort) if settings.shapes else contours)
        everyone = np.arange(len(examples))
        encoder = with_prefix(ENCODER, with_prefix_removed(ENCODER, source.shared)) if source else {}
        if settings.network.encoder and not encoder:
            encoder = with_prefix(ENCODER, encoder_weights(settings.network.encoder, "trus.network.encoder"))
        with ExitStack() as stack:
            sampler = None
            if settings.sampling.adaptive:
                # Its cache of latents is one worker's, so it is never spread over several.
                plan = run.plan(AFFINITY, affinity.stages(settings.affinity, len(examples)), everyone)
                (learned,) = run.train("Learning affinities", [plan], examples, one_worker=True)
                matrix = affinity.learned_affinities(learned.weights)
                sampler = stack.enter_context(affinity_actor(matrix, settings.sampling.uniform_share))
            plans = run.fold_plans(
                (fold_stage(settings.network, run.record.specification.structures),), self._fold_of, source, sampler
            )
            baselines = [run.plan(name, (stage,), everyone) for name, stage in self._baselines(settings).items()]
            # The U-Net has no encoder.
            plans = [
                own if own.name == "unet" else replace(own, initial=own.initial | encoder) for own in plans + baselines
            ]
            states = run.train("Training the folds", plans, examples)[: len(run.folds)]
        members = [compact({name: own for name, own in one.weights.items() if name not in encoder}) for one in states]
        return run.model(settings, members, with_prefix("shapes", shapes_to_weights(shapes)) | encoder, source)

    def calibrate(self, model: Model) -> Calibration:
        """Searches the thresholds on the calibration subjects, from the model's own, and teaches the review flag."""
        slices = {name: size.slices for name, size in self._sizes.items()}
        return calibrated(self.run, model, self._sweeps("calibration"), slices)

    def score(self, calibration: Calibration) -> Scores:
        """Segments the test subjects with each stage of the method, and with the baselines."""
        run, model, settings = self.run, calibration.model, calibration.model.settings
        (examples, _), baselines = self._prepared, self._baselines(settings).items()
        comparison = SweepScorer(
            model,
            {BASELINE_NAMES[name]: (stage, compact(run.final_weights(name))) for name, stage in baselines},
            ShapeBaseline.of(list(examples), settings.network.pixel_mm) if "shape" in settings.baselines else None,
            run.settings.surface_tolerance_mm,
        )
        scores, slices, shown = [], [], list[SliceExample]()
        for outcomes in run.predict_and_score(
            "Segmenting the test subjects", comparison, self._sweeps("test"), list[FileScores]
        ):
            for outcome in outcomes:
                scores.append(outcome.score)
                slices += outcome.slices
                shown = easy_and_hard([*shown, *outcome.examples])
        curves = run.fold_curves().items()
        fold_scores = {fold: own["validation DSC"][-1][1] for fold, own in curves if "validation DSC" in own}
        matrix = affinity.learned_affinities(run.final_weights(AFFINITY)) if settings.sampling.adaptive else None
        results = UltrasoundResults(
            slices,
            neighbours=[] if matrix is None else _neighbours(matrix, examples),
            examples=shown,
            explained_variance={name: own.explained(settings.thresholds.modes) for name, own in _shapes(model).items()},
            tuned=asdict(settings.thresholds),
            fold_scores=fold_scores,
        )
        note = "Nothing was fitted or tuned on the test subjects. Slices are numbered from the base."
        folds = {fold: {"optimistic_dsc": dsc} for fold, dsc in fold_scores.items()}
        return Scores("Ultrasound", "test", note, scores, folds, results)

    def _sweeps(self, split: str) -> list[list[Case]]:
        return sweeps(case for case in self.run.cohort.cases if case.split == split)

    def _baselines(self, settings: TrusSettings) -> dict[str, CnnStage]:
        names = [name for name in settings.baselines if name != "shape"]
        return {name: baseline_stage(settings.network, name, len(self.run.folds)) for name in names}

    @cached_property
    def _sizes(self) -> dict[str, MaskSize]:
        return {case.name: size for case, size in zip(self.run.cohort.cases, self.run.cohort.prepared, strict=True)}

    @cached_property
    def _fold_of(self) -> list[int | None]:
        """For each training slice."""
        return [
            case.fold for sweep in self._sweeps("train") for case in sweep for _ in range(self._sizes[case.name].slices)
        ]

    @cached_property
    def _settings(self) -> TrusSettings:
        """With the steps and the pixel size that follow from the cases."""
        settings = self.run.settings.model.for_images(len(self._fold_of), len(self.run.folds))
        training = [self._sizes[case.name] for sweep in self._sweeps("train") for case in sweep]
        pixel_mm = settings.network.pixel_mm or choose_pixel_mm(training, settings.network.window)
        for case in self.run.cohort.cases:
            try:
                working_shape(self._sizes[case.name].extent_mm, pixel_mm)
            except InputError as error:
                raise InputError(f"{case.name}: {case.image}: {error}") from None
        return replace(settings, network=replace(settings.network, pixel_mm=pixel_mm))

    @cached_property
    def _prepared(self) -> tuple[SharedList, Contours]:
        """Only training subjects become examples, so no other image can be sampled or reach the autoencoder."""
        training, settings, contours = self._sweeps("train"), self._settings, []
        cases = [case for sweep in training for case in sweep]
        starts = accumulate((self._sizes[case.name].slices for case in cases), initial=0)
        firsts = {case.name: start for case, start in zip(cases, starts, strict=False)}
        subjects = {name: number for number, name in enumerate(sorted({case.subject for case in cases}))}

        inherited = self.run.cohort.inherited

        def prepare(sweep: list[Case]) -> tuple[list[Example], Contours]:
            files, own = read_sweep(sweep, settings.sweep), list[Example]()
            images, masks = [one.image for one in files], [inherited.added_to(one.image, one.mask) for one in files]
            if len(joined(masks)) == 1:
                images, masks = joined(images), joined(masks)
            for image, mask in zip(images, masks, strict=True):
                numbers = firsts[sweep[0].name] + len(own), subjects[sweep[0].subject]
                own += examples_of(image, mask, *numbers, settings, self.run.record.specification)
            return own, _contours([file.mask for file in files])

        def examples() -> Iterator[Example]:
            for own, its_contours in tracked("Preparing slices", in_threads(prepare, training), len(training)):
                contours.extend(its_contours)
                yield from own

        return SharedList.of(examples(), SLICES_A_CHUNK), contours


def _shapes(model: Model) -> ShapeModels:
    return shapes_from_weights(with_prefix_removed("shapes", model.shared))


def _contours(masks: Sequence[Image]) -> Contours:
    traced = (
        (section, contour_of(one, mask.grid.spacing_mm[1:]))
        for mask, sections in zip(masks, sections_of(masks), strict=True)
        for one, section in zip(mask.voxels, sections, strict=True)
    )
    return [(section, contour) for section, contour in traced if contour is not None]


def _contours_in(address: str, cohort: Cohort) -> Contours:
    """Without the masks of calibration and test subjects, should the folder hold them."""
    folder = Location.parse(address)
    held_out = {facts.mask_digest for case, facts in cohort if case.split != "train"}
    masks = map(read_mask, find_masks(folder, ReadOptions(labels="all")).values())
    contours = [pair for mask in masks if mask.digest() not in held_out for pair in _contours([upright(mask)])]
    if not build_shape_models(contours):
        raise InputError(f"{folder} holds too few masks for a shape model. Give trus.shapes a folder of mask volumes.")
    return contours


def _neighbours(affinities: sparse.csr_array, examples: SharedList) -> list[Any]:
    with_gland = [index for index in range(len(examples)) if examples[index].mask.any()]
    shown = []
    for index in with_gland[:: len(with_gland) // SHOWN_IMAGES + 1]:
        row = affinities[[index]].toarray()[0]
        nearest = [
            other for other in np.argsort(-row)[: 4 * SHOWN_NEIGHBOURS] if row[other] and examples[other].mask.any()
        ]
        shown.append(
            (_around_gland(examples[index]), [(_around_gland(examples[j]), row[j]) for j in nearest[:SHOWN_NEIGHBOURS]])
        )
    return shown


def _around_gland(example: Example) -> np.ndarray:
    """Frames carry burned-in names at their edges."""
    inside = np.argwhere(example.mask)
    margin = np.ptp(inside, axis=0).max() // 6 + 2
    low, high = np.maximum(inside.min(0) - margin, 0), inside.max(0) + margin + 1
    return example.pixels[low[0] : high[0], low[1] : high[1]].astype(np.float32)
