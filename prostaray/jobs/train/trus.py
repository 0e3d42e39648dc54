"""An ultrasound run: affinities, folds, shape models, thresholds on calibration subjects, scores on test subjects."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import Any, cast

import numpy as np
from scipy import sparse

from prostaray.data.cases import Case, sweeps
from prostaray.data.cohorts.datasets import find_masks
from prostaray.data.formats.masks import read_mask
from prostaray.data.options import ReadOptions
from prostaray.distributed.affinity import affinity_actor
from prostaray.distributed.datasets import Shared
from prostaray.distributed.tuning import Trial, search
from prostaray.errors import InputError
from prostaray.evaluation.slices.scoring import SliceExample, UltrasoundResults
from prostaray.geometry.image import Image
from prostaray.jobs.train.choosing import choose, logged, overlap_and_distance
from prostaray.jobs.train.cohort import Cohort, in_threads
from prostaray.jobs.train.run import Run
from prostaray.jobs.train.trus_scoring import (
    BASELINE_NAMES,
    Calibrator,
    Comparison,
    Outcome,
    easy_and_hard,
    read_sweep,
    sections_of,
)
from prostaray.models.stage import with_prefix, with_prefix_removed
from prostaray.models.trus import affinity
from prostaray.models.trus.cnn import baseline_stage, fold_stage
from prostaray.models.trus.refinement import (
    ShapeModels,
    build_shape_models,
    contour_of,
    final_mask,
    shapes_from_weights,
    shapes_to_weights,
)
from prostaray.models.trus.settings import Thresholds, TrusSettings
from prostaray.models.trus.shape_baseline import ShapeBaseline
from prostaray.models.trus.slices import Example, Survey, choose_pixel_mm, examples_of, survey, upright, working_shape
from prostaray.progress import progress, say, tracked
from prostaray.runs.model_files import Model, compact
from prostaray.storage.location import Location
from prostaray.training.plan import Plan

SLICES_A_CHUNK, SHOWN_IMAGES, SHOWN_NEIGHBOURS = 512, 3, 4
NEVER_REFINE = {"agreement": 0.0}
SPACE: dict[str, list[Any]] = {
    "agreement": [0.0, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 1.0],
    "probability": [0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65],
    "modes": [3, 5, 8, 12, 20],
}
Contours = list[tuple[str, np.ndarray]]


def keep(image: Image, mask: Image) -> Survey:
    return survey(upright(mask))


def carry_out(run: Run, settings: TrusSettings) -> None:
    surveys = {case.name: run.cohort.kept[index] for index, case in enumerate(run.cohort.cases)}
    by_split = {
        split: sweeps(c for c in run.cohort.cases if c.split == split) for split in ("train", "calibration", "test")
    }
    training = [case for sweep in by_split["train"] for case in sweep]
    fold_of = [case.fold for case in training for _ in range(surveys[case.name].slices)]
    settings = settings.for_images(len(fold_of), len(run.folds))
    pixel_mm = settings.network.pixel_mm or choose_pixel_mm(
        [surveys[case.name] for case in training], settings.network.window
    )
    settings = replace(settings, network=replace(settings.network, pixel_mm=pixel_mm))
    for case in run.cohort.cases:
        try:
            working_shape(surveys[case.name].extent_mm, pixel_mm)
        except InputError as error:
            raise InputError(f"{case.name}: {case.image}: {error}") from None

    examples, contours = _prepare(by_split["train"], surveys, settings)
    if run.retuning and run.source:
        shapes = shapes_from_weights(with_prefix_removed("shapes", run.source.shared))
    else:
        shapes = build_shape_models(_contours_in(settings.shapes, run.cohort) if settings.shapes else contours)
    everyone = np.arange(len(examples))

    def plan(name: str, stages: Any) -> Plan:
        return Plan(name, stages, everyone, seed=run.settings.seed, precision=run.settings.precision)

    affinities = None
    if settings.sampling.adaptive:
        # Its cache of latents is one worker's, so it is never spread over several.
        stages = affinity.stages(settings.affinity, len(examples))
        (learned,) = run.train("Learning affinities", [plan("affinity", stages)], examples, one_worker=True)
        affinities = affinity.learned_affinities(learned.weights)
    plans = run.fold_plans((fold_stage(settings.network),), fold_of, settings.sampling.adaptive)
    rivals = {
        name: baseline_stage(settings.network, name, len(plans)) for name in settings.baselines if name != "shape"
    }
    with nullcontext() if affinities is None else affinity_actor(affinities, settings.sampling.uniform_share) as actor:
        states = run.train(
            "Training the folds", plans + [plan(name, (stage,)) for name, stage in rivals.items()], examples, actor
        )
    members = [compact(state.weights) for state in states]

    shared = with_prefix("shapes", shapes_to_weights(shapes))
    untuned = Model(settings, members[: len(plans)], shared)
    current = run.source.settings if run.retuning and run.source else settings
    thresholds, tuning = _tune(run, untuned, cast(TrusSettings, current).thresholds, shapes, by_split["calibration"])
    model = run.model(replace(settings, thresholds=thresholds), untuned.members, shared, ["train", "calibration"])
    comparison = Comparison(
        model,
        {
            BASELINE_NAMES[name]: (stage, weights)
            for (name, stage), weights in zip(rivals.items(), members[len(plans) :], strict=True)
        },
        ShapeBaseline.of([examples[i] for i in everyone], pixel_mm) if "shape" in settings.baselines else None,
    )

    scores, slices = [], []
    shown: list[SliceExample] = []
    for outcomes in run.predict_and_score("Segmenting the test subjects", comparison, by_split["test"], list[Outcome]):
        for outcome in outcomes:
            scores.append(outcome.score)
            slices += outcome.slices
            shown = easy_and_hard([*shown, *outcome.examples])
    fold_scores = {fold: own["validation DSC"][-1][1] for fold, own in run.curves.items() if "validation DSC" in own}
    results = UltrasoundResults(
        slices,
        neighbours=[] if affinities is None else _neighbours(affinities, examples),
        examples=shown,
        explained_variance={section: shape.explained(thresholds.modes) for section, shape in shapes.items()},
        tuned=asdict(thresholds),
        fold_scores=fold_scores,
    )
    extra = {"tuning": tuning, "folds": {fold: {"optimistic_dsc": dsc} for fold, dsc in fold_scores.items()}}
    notes = ["Nothing was fitted or tuned on the test subjects. Slices are numbered from the base."]
    run.finish(model, scores, notes, title="Ultrasound", headline_group="test", ultrasound=results, extra=extra)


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
    held_out = {
        facts.mask_digest for case, facts in zip(cohort.cases, cohort.facts, strict=True) if case.split != "train"
    }
    masks = map(read_mask, find_masks(folder, ReadOptions(labels="all")).values())
    contours = [pair for mask in masks if mask.digest() not in held_out for pair in _contours([upright(mask)])]
    if not build_shape_models(contours):
        raise InputError(f"{folder} holds too few masks for a shape model. Give trus.shapes a folder of mask volumes.")
    return contours


def _prepare(
    training: list[list[Case]], surveys: Mapping[str, Survey], settings: TrusSettings
) -> tuple[Shared, Contours]:
    """Only training subjects become examples, so no other image can be sampled or reach the autoencoder."""
    cases = [case for sweep in training for case in sweep]
    firsts = dict(
        zip(
            (case.name for case in cases),
            accumulate((surveys[case.name].slices for case in cases), initial=0),
            strict=False,
        )
    )
    subjects = {name: number for number, name in enumerate(sorted({case.subject for case in cases}))}
    contours: Contours = []

    def prepare(sweep: list[Case]) -> tuple[list[Example], Contours]:
        read, own = read_sweep(sweep, settings.sweep), []
        for part in read:
            own += examples_of(part.image, part.mask, firsts[part.case.name], subjects[part.case.subject], settings)
        return own, _contours([part.mask for part in read])

    def examples() -> Iterator[Example]:
        for own, its_contours in tracked("Preparing slices", in_threads(prepare, training), len(training)):
            contours.extend(its_contours)
            yield from own

    return Shared.of(examples(), SLICES_A_CHUNK), contours


@dataclass(frozen=True, eq=False)
class _TrialScore:
    cached: Sequence[Any]
    shapes: ShapeModels

    def __call__(self, values: Mapping[str, Any]) -> np.ndarray:
        thresholds = Thresholds(**values)
        return np.array(
            [
                overlap_and_distance(
                    reference, final_mask(prediction, thresholds, self.shapes)[0], prediction.spacing_mm
                )
                for _, prediction, reference in self.cached
            ]
        )


def _tune(
    run: Run, model: Model, start: Thresholds, shapes: ShapeModels, calibration: list[list[Case]]
) -> tuple[Thresholds, dict[str, Any]]:
    first, tuning = [asdict(start), asdict(start) | NEVER_REFINE], run.settings.tuning

    def searched() -> tuple[list[str], list[Trial]]:
        by_sweep = run.over_cases("Predicting the calibration subjects", Calibrator(model), calibration)
        cached = [row for rows in by_sweep for row in rows]
        with progress(f"Searching thresholds on {len(cached)} images", tuning.trials) as show:
            trials = search(_TrialScore(cached, shapes), SPACE, first, tuning.trials, run.settings.seed, show)
        return [subject for subject, _, _ in cached], trials

    subjects, trials = run.once("thresholds", tuple[list[str], list[Trial]], searched)
    best = choose(trials, np.array(subjects), tuning)
    say(f"Chosen: {best.values}")
    return Thresholds(**best.values), asdict(tuning) | {"chosen": best.values, "results": logged(trials, run.tracker)}


def _neighbours(affinities: sparse.csr_array, examples: Shared) -> list[Any]:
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
