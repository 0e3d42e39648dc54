"""Checks every training stage and both methods' inference on a GPU against the CPU, and times them.

Needs only torch, numpy and scipy, and makes its own 30 MB of phantoms. Without a GPU it times the CPU.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from prostaray.data.phantoms import mr_phantom, trus_phantom
from prostaray.geometry.metrics import dice
from prostaray.geometry.sampling import CPU
from prostaray.models.hardware import best_device, keep_freed_memory, resolve_precision
from prostaray.models.mr import segmenter
from prostaray.models.mr import settings as mr
from prostaray.models.mr.examples import prepare
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.settings import Precision
from prostaray.models.stage import Stage, on_device
from prostaray.models.trus import settings as trus
from prostaray.models.trus.cnn import fold_stage
from prostaray.models.trus.segmenter import TrusSegmenter
from prostaray.models.trus.slices import examples_of
from prostaray.models.trus.specification import TrusSpecification
from prostaray.training.loop import TrainingContext, train, train_step
from prostaray.training.optimiser import Optimiser
from prostaray.training.plan import BatchSchedule, Plan
from prostaray.training.prefetch import prefetched
from prostaray.training.process_group import ProcessGroup

DEVICE = best_device()
CHECKED_STEPS, TIMED_STEPS = 3, 30 if DEVICE.type == "cuda" else 3
LOSS_TOLERANCE, SAMPLE_TOLERANCE, LEAST_DSC = 0.05, 0.05, 0.98


def seconds_each(work: Iterator[Any]) -> float:
    wait = torch.cuda.synchronize if DEVICE.type == "cuda" else lambda: None
    next(work), next(work), wait()
    started, count = time.perf_counter(), sum(1 for _ in work)
    wait()
    return (time.perf_counter() - started) / count


def losses(stage: Stage, batches: list[Any], device: torch.device, precision: Precision) -> Iterator[torch.Tensor]:
    torch.manual_seed(0)
    network, plan = on_device(stage.network(), device), Plan("check", (stage,), np.arange(1), precision=precision)
    optimiser = Optimiser(network, stage.schedule, {})
    for step, batch in enumerate(prefetched(batches, device)):
        # Once cuDNN has chosen its kernels, any wait for the GPU inside a step is an error.
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error" if step > 1 else "default")
        loss = train_step(stage, network, optimiser, batch, step, plan, ProcessGroup())
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")
        yield loss


def check_stage(stage: Stage, examples: Sequence[Any]) -> None:
    order = BatchSchedule(stage, (0,), range(TIMED_STEPS + 2), np.arange(len(examples)))
    batches = list(order.batches(examples, CPU))
    for name, column in order.batch(examples, 0, DEVICE).items():
        gap = (column.cpu().float() - batches[0][name].float()).abs().mean()
        assert gap < SAMPLE_TOLERANCE, f"{stage.name}: sampled {name} differs by {gap}"
    expected, found = (
        [float(loss) for loss in losses(stage, batches[:CHECKED_STEPS], *setting)]
        for setting in ((CPU, "float32"), (DEVICE, "auto"))
    )
    np.testing.assert_allclose(found, expected, rtol=LOSS_TOLERANCE, err_msg=stage.name)
    step, on_cpu, on_gpu = (
        1000 * seconds_each(work)
        for work in (
            losses(stage, batches, DEVICE, "auto"),
            order.batches(examples, CPU),
            order.batches(examples, DEVICE),
        )
    )
    print(f"| {stage.name} | {step:.1f} | {on_cpu:.1f} | {on_gpu:.1f} |")


def trained(stages: tuple[Stage, ...], examples: Sequence[Any]) -> dict[str, torch.Tensor]:
    state = train(Plan("fold0", stages, np.arange(len(examples))), TrainingContext(examples, DEVICE))
    return {name: value.cpu() for name, value in state.weights.items()}


def check_inference(name: str, on_cpu: Any, on_gpu: Any, image: Any) -> None:
    overlap = dice(*(model.segment([image])[0].mask.voxels for model in (on_cpu, on_gpu)))
    assert overlap > LEAST_DSC, f"{name}: DSC {overlap} between the devices"
    seconds = seconds_each(on_gpu.segment([image]) for _ in range(6))
    print(f"{name}: DSC {overlap:.4f} between the devices, {seconds:.3f} s a volume")


if __name__ == "__main__":
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    size = "gpu" if DEVICE.type == "cuda" else "cpu"
    print(
        torch.cuda.get_device_name() if size == "gpu" else "No GPU", resolve_precision("auto", DEVICE), f"preset {size}"
    )
    volumes = [prepare(*mr_phantom(seed)) for seed in range(6)]
    tiny = replace(trus.preset("tiny"), network=replace(trus.preset("tiny").network, pixel_mm=1.2))
    slices = [one for seed in range(6) for one in examples_of(*trus_phantom(seed), 0, seed, tiny)]
    print("| Stage | Step ms | Batch on the CPU ms | Batch on the device ms |\n|---|---|---|---|")
    for stage in (
        *segmenter.stages(mr.preset(size)),
        segmenter.stages(replace(mr.preset(size), design="published"))[0],
    ):
        check_stage(stage, volumes)
    check_stage(fold_stage(trus.preset(size).network), slices)

    members = [trained(segmenter.stages(mr.preset("tiny")), volumes)]
    check_inference(
        "MR",
        *(segmenter.MrSegmenter(mr.preset("tiny"), MrSpecification(), members, {}, d) for d in (CPU, DEVICE)),
        mr_phantom(9)[0],
    )
    members = [trained((fold_stage(tiny.network),), slices)]
    check_inference(
        "Ultrasound",
        *(TrusSegmenter(tiny, TrusSpecification(), members, {}, d) for d in (CPU, DEVICE)),
        trus_phantom(9)[0],
    )
