"""From the published MR method to the default, on folds 0 and 1 with about equal CPU time."""

import multiprocessing
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from benchmarks.common import SHORT_STEPS, arguments, print_table
from prostaray.data.cohorts.checks import inspect_case
from prostaray.data.cohorts.datasets import read_cases
from prostaray.geometry.metrics import dice, surface_distances
from prostaray.geometry.sampling import CPU
from prostaray.models.methods import METHODS
from prostaray.models.mr.examples import prepare
from prostaray.models.mr.published import design as published
from prostaray.models.mr.segmenter import MrSegmenter, stages
from prostaray.models.mr.settings import Cascade, MrSettings, Published, Refinement
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.settings import Schedule
from prostaray.training.loop import TrainingContext, train
from prostaray.training.plan import Plan


def cascade(optimiser: Any) -> MrSettings:
    schedules: Any = {
        name: replace(getattr(Cascade(), name), steps=steps, optimiser=optimiser) for name, steps in SHORT_STEPS.items()
    }
    return MrSettings(cascade=Cascade(**schedules))


PUBLISHED = MrSettings("published", published=Published("adaptive", Schedule(550, 8), Schedule(550, 8)))
WITHOUT_BOUNDARY = Refinement(iterations=0)


def one_fold(job: tuple[str, int]) -> dict[str, tuple[float, list[Any]]]:
    table, fold = job
    torch.set_num_threads(1)
    pairs = [(case.fold, inspect_case(case, METHODS["mr"])) for case in read_cases(table)]
    training, scored = (
        [(one.image, one.mask) for own, one in pairs if (own == fold) == held] for held in (False, True)
    )
    examples, results = [prepare(*pair) for pair in training], {}

    def record(name: str, seconds: float, segment: Any) -> None:
        masks = [(segment(image), mask) for image, mask in scored]
        rows = [(dice(m, ref.voxels), surface_distances(ref.voxels, m, ref.grid.spacing_mm).abd_mm) for m, ref in masks]
        results[name] = seconds, rows

    def trained(settings: MrSettings, **scored_as: MrSettings) -> None:
        started = time.process_time()
        weights = train(
            Plan(f"fold{fold}", stages(settings), np.arange(len(examples))), TrainingContext(examples, CPU)
        ).weights
        seconds, weights = time.process_time() - started, weights | published.templates(examples)
        for name, variant in scored_as.items():
            model = MrSegmenter(variant, MrSpecification(), [weights], {}, CPU)
            record(name, seconds, lambda image, model=model: model.segment([image])[0].mask.voxels)

    trained(PUBLISHED, **{"As published": PUBLISHED})
    trained(cascade("adam"), **{"Locator and gland network": replace(cascade("adam"), refinement=WITHOUT_BOUNDARY)})
    muon = cascade("muon")
    trained(
        muon, **{"With Muon for Adam": replace(muon, refinement=WITHOUT_BOUNDARY), "With the boundary network": muon}
    )
    return results


if __name__ == "__main__":
    table = str(arguments(__doc__, "table").table)
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        folds = pool.map(one_fold, [(table, 0), (table, 1)])
    rows = []
    for name in folds[0]:
        overlaps, distances = np.transpose([row for fold in folds for row in fold[name][1]])
        seconds = np.mean([fold[name][0] for fold in folds])
        rows.append(
            [name, f"{seconds:.0f}", f"{overlaps.mean():.3f}", f"{overlaps.min():.2f}", f"{distances.mean():.2f}"]
        )
    print_table(["Design", "CPU s a fold", "DSC", "Lowest", "ABD mm"], rows)
