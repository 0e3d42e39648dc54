"""Ten transformed copies of each MR case: training through Ray against the same folds in plain processes."""

import multiprocessing
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import psutil
import torch

from benchmarks.common import arguments
from prostaray.data.checkpoints import Checkpoints
from prostaray.data.checks import inspect_case
from prostaray.data.datasets import read_cases
from prostaray.data.storage import Location
from prostaray.distributed.cluster import own_cluster
from prostaray.distributed.datasets import Shared
from prostaray.distributed.folds import train_folds
from prostaray.distributed.mailbox import Update
from prostaray.distributed.placement import ClusterSettings
from prostaray.geometry.image import Image
from prostaray.geometry.sampling import CPU
from prostaray.jobs.cohort import CASES_A_CHUNK, in_threads
from prostaray.models.hardware import usable_cores
from prostaray.models.mr.examples import Example, prepare
from prostaray.models.mr.segmenter import stages
from prostaray.models.mr.settings import MrSettings
from prostaray.training.loop import Surroundings, train
from prostaray.training.plan import Plan

COPIES, FOLDS, SHORTER_BY = 10, 5, 8


def copies(table: str) -> Iterator[Example]:
    def transformed(job: tuple[Image, Image, int]) -> Example:
        image, mask, copy = job
        grid = replace(image.grid, spacing_mm=image.grid.spacing_mm * (0.9 + 0.02 * copy))
        return prepare(*(Image(one.voxels[..., :: (-1) ** copy], grid) for one in (image, mask)))

    found = (inspect_case(case, "mr") for case in read_cases(table))
    return in_threads(transformed, ((one.image, one.mask, copy) for one in found for copy in range(COPIES)))


def peak_memory(peak: list[float], done: threading.Event) -> None:
    before = psutil.virtual_memory().available
    while not done.wait(1):
        peak[0] = max(peak[0], before - psutil.virtual_memory().available)


def plain(plans: list[Plan], examples: list[Example]) -> float:
    """Forked after the examples are made, so these pay for neither imports nor transfers."""

    def one(plan: Plan) -> None:
        torch.set_num_threads(1)
        train(plan, Surroundings(examples, CPU))

    started = time.perf_counter()
    processes = [multiprocessing.get_context("fork").Process(target=one, args=(plan,)) for plan in plans]
    [process.start() for process in processes]
    [process.join() for process in processes]
    assert not any(process.exitcode for process in processes)
    return time.perf_counter() - started


def through_ray(plans: list[Plan], examples: Shared) -> tuple[float, float]:
    """Seconds in all, and without the wait for the first fold's first report."""
    first: list[float] = []

    def on_update(update: Update) -> None:
        if update.where and not first:
            first.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        train_folds(plans, examples, Checkpoints(Location.parse(folder)), ClusterSettings(use_gpus=False), on_update)
    return time.perf_counter() - started, time.perf_counter() - first[0]


if __name__ == "__main__":
    table, peak, done = str(arguments(__doc__, "table").table), [0.0], threading.Event()
    torch.set_num_threads(1)
    threading.Thread(target=peak_memory, args=(peak, done), daemon=True).start()
    short = tuple(
        replace(s, schedule=replace(s.schedule, steps=s.schedule.steps // SHORTER_BY)) for s in stages(MrSettings())
    )
    started, examples = time.perf_counter(), list(copies(table))
    print(f"{len(examples)} cases prepared in {time.perf_counter() - started:.0f} s on {usable_cores()} cores")
    fold_of = np.arange(len(examples)) // COPIES % FOLDS
    plans = [Plan(f"fold{fold}", short, np.flatnonzero(fold_of != fold)) for fold in range(FOLDS)]
    baseline = plain(plans, examples)
    with own_cluster():
        shared = Shared.of((examples.pop(0) for _ in fold_of), CASES_A_CHUNK)
        whole, running = through_ray(plans, shared)
    done.set()
    print(f"{FOLDS} x {plans[0].steps} steps: {baseline:.0f} s plain, {whole:.0f} s in Ray ({baseline / whole:.0%})")
    print(f"Without the actors' start: {running:.0f} s ({baseline / running:.0%}). Peak memory {peak[0] / 1e9:.1f} GB")
