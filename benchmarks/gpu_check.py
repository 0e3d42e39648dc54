"""Checks every training stage and both methods' inference on a GPU against the CPU, and times them.

Needs only torch, numpy and scipy, and makes its own 30 MB of phantoms. Without a GPU it times the CPU.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from prostaray.data.phantoms import mr_phantom, trus_phantom
from prostaray.geometry.metrics import dice
from prostaray.geometry.sampling import CPU
from prostaray.models import hardware
from prostaray.models.hardware import best_device, keep_freed_memory, resolve_precision
from prostaray.models.mr import segmenter
from prostaray.models.mr import settings as mr
from prostaray.models.mr.cascade.detail import ENCODER
from prostaray.models.mr.examples import prepare
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.resnet import ResNet
from prostaray.models.settings import Precision
from prostaray.models.stage import Stage, on_device, with_prefix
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
LOSS_TOLERANCE, SAMPLE_TOLERANCE, LEAST_DSC, ROUNDING_FACTOR = 0.05, 0.05, 0.995, 3


class OperatorCalls(TorchDispatchMode):
    """Counts the operators that compute, each of which costs a GPU at least one launch."""

    count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not operator.is_view
        return operator(*args, **kwargs or {})


def calls_of_second(work: Iterator[Any]) -> int:
    next(work)
    with OperatorCalls() as calls:
        next(work)
    return calls.count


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
    calls = map(calls_of_second, (losses(stage, batches, DEVICE, "auto"), order.batches(examples, DEVICE)))
    print(f"| {stage.name} | {step:.1f} | {on_cpu:.1f} | {on_gpu:.1f} | {' | '.join(map(str, calls))} |", flush=True)


def trained(stages: tuple[Stage, ...], examples: Sequence[Any], initial: Any) -> dict[str, torch.Tensor]:
    state = train(Plan("fold0", stages, np.arange(len(examples)), initial=initial), TrainingContext(examples, DEVICE))
    return {name: value.cpu() for name, value in state.weights.items()}


def check_inference(name: str, model_on: Callable[[torch.device], Any], image: Any) -> None:
    """The devices must agree in float32. A barely trained model has many voxels near the threshold, which bfloat16
    moves on any device, so there the GPU may stray only about as far as the CPU does."""

    def result(device: torch.device, precision: Precision) -> Any:
        with (
            patch.object(hardware, "resolve_precision", return_value=precision),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            return model_on(device).segment([image], maps=True)[0]

    def strayed(device: torch.device, precision: Precision) -> tuple[float, float]:
        own = result(device, precision)
        overlap, is_open = dice(exact.mask.voxels, own.mask.voxels), np.abs(exact.probability - 0.5) < 0.45
        gap = np.median(np.abs(exact.probability - own.probability)[is_open])
        print(f"{name}, {precision} on {device}: DSC {overlap:.4f} with float32 on the CPU, probabilities by {gap:.1e}")
        return overlap, gap

    exact, model = result(CPU, "float32"), model_on(DEVICE)
    assert exact.mask.voxels.any() and strayed(DEVICE, "float32")[0] > LEAST_DSC, name
    assert strayed(DEVICE, resolve_precision("auto", DEVICE))[1] <= ROUNDING_FACTOR * strayed(CPU, "bfloat16")[1], name
    print(f"{name}: {seconds_each(model.segment([image]) for _ in range(6)):.3f} s a volume")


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
    print("| Stage | Step ms | Batch on the CPU ms | Batch on the device ms | Step's calls | Batch's calls |")
    print("|---" * 6 + "|")
    for stage in (
        *segmenter.stages(mr.preset(size)),
        segmenter.stages(mr.preset("best"))[-1],
        segmenter.stages(replace(mr.preset(size), design="published"))[0],
    ):
        check_stage(stage, volumes)
    check_stage(fold_stage(trus.preset(size).network), slices)

    small, shared = mr.preset("tiny"), with_prefix(ENCODER, ResNet().state_dict())
    small = replace(small, cascade=replace(small.cascade, detail=replace(small.cascade.detail, encoder="random")))
    own = {key: value for key, value in trained(segmenter.stages(small), volumes, shared).items() if key not in shared}
    check_inference("MR", partial(segmenter.MrSegmenter, small, MrSpecification(), [own], shared), mr_phantom(9)[0])
    own = trained((fold_stage(tiny.network),), slices, {})
    check_inference("Ultrasound", partial(TrusSegmenter, tiny, TrusSpecification(), [own], {}), trus_phantom(9)[0])
