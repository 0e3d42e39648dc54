"""Five MR folds on ten copies of each case: through Ray, and in plain processes on the same cores."""

import multiprocessing
import tempfile
import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.common import arguments, print_table
from benchmarks.copies import COPIES, STEPS, copies
from prostaray.distributed.cluster import own_cluster
from prostaray.distributed.datasets import SharedList
from prostaray.distributed.folds import train_folds
from prostaray.distributed.mapping import in_threads
from prostaray.geometry.sampling import CPU
from prostaray.jobs.train.cohort import CASES_A_CHUNK
from prostaray.models.mr.example import Example
from prostaray.models.mr.examples import prepare
from prostaray.models.mr.segmenter import stages
from prostaray.models.mr.settings import MrSettings
from prostaray.runs.checkpoints import Checkpoints
from prostaray.runs.config import ClusterSettings
from prostaray.storage.location import Location
from prostaray.training.loop import TrainingContext, train
from prostaray.training.plan import Plan

FOLDS = 5


def plans_of(steps: dict[str, int], cases: int) -> list[Plan]:
    own = tuple(replace(one, schedule=replace(one.schedule, steps=steps[one.name])) for one in stages(MrSettings()))
    fold_of = np.arange(cases) // COPIES % FOLDS
    return [Plan(f"fold{fold}", own, np.flatnonzero(fold_of != fold)) for fold in range(FOLDS)]


def plain(plans: list[Plan], examples: list[Example]) -> float:
    """Forked after the examples are made, so these pay for neither imports nor transfers, and save nothing."""
    context, started = multiprocessing.get_context("fork"), time.perf_counter()
    processes = [context.Process(target=train, args=(plan, TrainingContext(examples, CPU))) for plan in plans]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert not any(process.exitcode for process in processes)
    return time.perf_counter() - started


def through_ray(plans: list[Plan], examples: list[Example]) -> float:
    with own_cluster(), tempfile.TemporaryDirectory() as folder:
        shared, started = SharedList.of(examples, CASES_A_CHUNK), time.perf_counter()
        train_folds(plans, shared, Checkpoints(Location.parse(folder)), ClusterSettings(use_gpus=False), lambda _: None)
        return time.perf_counter() - started


if __name__ == "__main__":
    torch.set_num_threads(1)
    examples = list(in_threads(lambda copy: prepare(*copy[2:]), copies(arguments(__doc__, "table").table)))
    idle, plans = (plans_of(steps, len(examples)) for steps in (dict.fromkeys(STEPS, 1), STEPS))
    start_s = {way: way(idle, examples) for way in (plain, through_ray)}
    whole_s: dict[object, list[float]] = {plain: [], through_ray: []}
    # In this order, a machine whose speed drifts favours neither.
    for way in (plain, through_ray, through_ray, plain):
        whole_s[way].append(way(plans, examples))
        print(f"{way.__name__}: {whole_s[way][-1]:.0f} s", flush=True)
    steps = FOLDS * (plans[0].steps - idle[0].steps)
    rate = {way: steps / (np.mean(whole_s[way]) - start_s[way]) for way in start_s}
    print_table(
        [f"{len(examples)} cases", "Seconds", "Of which the start", "Steps a second after it", "Of plain"],
        (
            [
                way.__name__,
                f"{np.mean(whole_s[way]):.0f}",
                f"{start_s[way]:.0f}",
                f"{each:.1f}",
                f"{each / rate[plain]:.0%}",
            ]
            for way, each in rate.items()
        ),
    )
