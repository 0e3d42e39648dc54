"""CPU time of one fold's training with and without zones, in turn, at a twenty-fifth of the default's steps."""

import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.common import arguments
from prostaray.data.cohorts.datasets import read_cases
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.scans import read_scan
from prostaray.data.options import ReadOptions
from prostaray.geometry.sampling import CPU
from prostaray.jobs.loaded_model import open_model
from prostaray.models.mr.examples import prepare
from prostaray.models.mr.segmenter import stages
from prostaray.models.mr.settings import MrSettings
from prostaray.training.loop import TrainingContext, train
from prostaray.training.plan import Plan

SHORTER_BY, ROUNDS = 25, 3

if __name__ == "__main__":
    torch.set_num_threads(1)
    cases, model = (
        read_cases(str(arguments(__doc__, "table").table), ReadOptions.of(learn="pz=1,tz=2")),
        open_model(None),
    )
    examples = [prepare(scan := read_scan(case), read_mask(case, scan.grid)) for case in cases]
    for _ in range(ROUNDS):
        for name, structures in {"gland": (), "zones": model.specification.structures}.items():
            short = tuple(
                replace(stage, schedule=replace(stage.schedule, steps=stage.schedule.steps // SHORTER_BY))
                for stage in stages(MrSettings(), replace(model.specification, structures=structures))
            )
            started = time.process_time()
            train(Plan("fold0", short, np.arange(len(examples))), TrainingContext(examples, CPU))
            print(f"{name}: {time.process_time() - started:.1f} s")
