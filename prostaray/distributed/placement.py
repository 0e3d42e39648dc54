"""What each fold asks Ray for."""

from dataclasses import dataclass

from prostaray.distributed.capacity import Capacity
from prostaray.errors import InputError
from prostaray.models.hardware import GPU_CURE
from prostaray.runs.config import ClusterSettings

MAX_THREADS = 8  # the networks are too small to use more


@dataclass(frozen=True)
class Placement:
    """For each worker, but for `at_once`, the number of folds that run side by side."""

    cpus: int
    gpus: float
    extract_gpus: float
    threads: int
    at_once: int


def place(folds: int, settings: ClusterSettings, capacity: Capacity) -> Placement:
    """Refuses what the cluster can never give: Ray would wait for it for ever."""
    workers = settings.workers_per_fold
    on_gpus = capacity.gpus > 0 if settings.use_gpus is None else settings.use_gpus
    if not capacity.cpus:
        raise InputError(
            "The cluster has no CPU for Ray Data and cannot start one. Add a worker, or give the head CPUs. "
            "If an autoscaler will add them, say how many: --set cluster.cpus=N --set cluster.gpus=N."
        )
    if on_gpus and capacity.gpus < workers and capacity.gpu_problem:
        raise InputError(f"torch cannot use the GPU: {capacity.gpu_problem}. {GPU_CURE} Or set cluster.use_gpus=false.")
    if on_gpus and capacity.gpus < workers:
        raise InputError(
            f"A fold needs {workers} GPU(s), and the cluster has or can start {capacity.gpus}. "
            "Lower cluster.workers_per_fold, or set cluster.use_gpus=false."
        )
    if not on_gpus:
        if settings.extract_gpu_share:
            raise InputError("cluster.extract_gpu_share needs a GPU, and this run has none. Leave it at 0.")
        # Ray Data needs a whole free CPU. Where folds would take the last, they reserve none and share them all.
        threads = max(1, min(MAX_THREADS, capacity.node_cpus, capacity.cpus * 3 // 4 // (folds * workers)))
        return Placement(threads if capacity.cpus > folds * workers else 0, 0, 0, threads, folds)
    # NCCL cannot put two ranks on one GPU, so such folds queue. Single workers share.
    at_once = min(folds, capacity.gpus // workers) if workers > 1 else folds
    share = 1 / -(-at_once * workers // capacity.gpus)
    # Rounded down, since Ray counts in ten-thousandths and the shares must still fit.
    train, extract = (
        int(1000 * share * part) / 1000 for part in (1 - settings.extract_gpu_share, settings.extract_gpu_share)
    )
    return Placement(0, train, extract, 1, at_once)
