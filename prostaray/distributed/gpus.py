"""Ray counts GPUs that torch cannot use: a Mac's, and NVIDIA cards that are too old or have too old a driver."""

import os
from functools import cache

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from prostaray.errors import InputError
from prostaray.geometry.sampling import CPU
from prostaray.models.hardware import GPU_CURE, gpu_problem

SIMULATED = "PROSTARAY_SIMULATED_GPUS"  # if set, Ray's GPUs are only resources, and their work runs on the CPU


def problem_on(node: str) -> str | None:
    """Why torch cannot use the GPUs of a running node."""
    return None if os.environ.get(SIMULATED) else _tried_on(node)


def reserved_device() -> torch.device:
    """The GPU that Ray gave this worker, or the CPU if it asked for none."""
    if not ray.get_gpu_ids() or os.environ.get(SIMULATED):
        return CPU
    if problem := gpu_problem():
        raise InputError(
            f"A fold was given a GPU on {ray.util.get_node_ip_address()}, and cannot use it: {problem}. "
            f"{GPU_CURE} Or train on CPUs, with --preset cpu --set cluster.use_gpus=false."
        )
    return torch.device("cuda")


@cache
def _tried_on(node: str) -> str | None:
    # In a process of its own, which gives the GPU's memory back. Reserving none, it waits for no other job.
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    trial = ray.remote(num_cpus=0, max_calls=1)(lambda: gpu_problem())
    return ray.get(trial.options(scheduling_strategy=there).remote())
