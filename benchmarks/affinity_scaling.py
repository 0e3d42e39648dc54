"""Time and memory of the affinity stage at 2,000 and 20,000 images. Each size runs in a process of its own."""

import multiprocessing
import resource
import sys
import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.common import print_table
from prostaray.geometry.sampling import CPU
from prostaray.models.trus import affinity
from prostaray.models.trus.settings import Affinity
from prostaray.models.trus.slices import Example
from prostaray.training.loop import TrainingContext, train
from prostaray.training.plan import Plan


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(count: int) -> list[object]:
    torch.set_num_threads(1)
    settings, before = Affinity(), peak_megabytes()
    images = np.random.default_rng(0).random((count, settings.size, settings.size), np.float32).astype(np.float16)
    examples = [Example(i, i // 10, image, image, np.zeros(2), image) for i, image in enumerate(images)]
    weights, seconds = {}, []
    for stage in affinity.stages(settings, count):
        one_epoch = replace(stage, schedule=replace(stage.schedule, steps=count // stage.schedule.batch))
        started = time.perf_counter()
        weights = train(
            Plan("affinity", (one_epoch,), np.arange(count), initial=weights), TrainingContext(examples, CPU)
        ).weights
        seconds.append(f"{time.perf_counter() - started:.1f}")
    matrix = affinity.learned_affinities(weights)
    stored = (matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes) / 1e6
    return [count, *seconds, f"{peak_megabytes() - before:.0f}", f"{stored:.1f}", f"{count**2 * 4 / 1e6:.0f}"]


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.map(measure, [2_000, 20_000], chunksize=1)
    print_table(
        ["Images", "Stage 1 epoch s", "Stage 2 start and epoch s", "Peak growth MB", "C MB", "A dense Γ MB"], rows
    )
