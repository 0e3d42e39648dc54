"""What is chosen from the machine: device, precision, memory allocation."""

import ctypes
import os
import platform
import re
import shutil
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from prostaray.errors import InputError
from prostaray.models.settings import Precision

GPU_CURE = "It needs an NVIDIA card, and a driver and a build of torch that suit that: see pytorch.org/get-started."
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def gpu_problem(name: str = "cuda") -> str | None:
    """Why torch cannot run on this GPU, or None if it has just done so."""
    if torch.version.cuda is None and torch.version.hip is None:
        return "only NVIDIA's are supported" if torch.backends.mps.is_available() else "this build of torch has no CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(1, 8, 8, 8, device=name)
            torch.nn.functional.conv2d(ones, ones).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0].rstrip(".")
    return None


def unused_gpu() -> str | None:
    """Why the GPU that this machine has is of no use, if that is so."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_one = torch.cuda.device_count() or shutil.which("nvidia-smi") or torch.backends.mps.is_available()
    return gpu_problem() if has_one and not is_hidden else None


def best_device(wanted: str = "auto") -> torch.device:
    """`auto` is a GPU if torch can run on it, and otherwise the CPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", wanted := wanted.strip().lower()):
        raise InputError(f"'{wanted}' is no device. Give --device auto, cpu, cuda or cuda:N.")
    if wanted == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and not gpu_problem() else "cpu")
    if wanted != "cpu" and (problem := gpu_problem(wanted)):
        raise InputError(f"torch cannot use {wanted}: {problem}. {GPU_CURE} Or give --device cpu.")
    return torch.device(wanted)


def resolve_precision(precision: Precision, device: torch.device) -> Precision:
    """bfloat16 only where there are instructions for it: emulated, it is slower than float32."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "bfloat16" if native else "float32"


def autocast(device: torch.device, precision: Precision = "auto") -> AbstractContextManager[object]:
    """A context in which networks run at this precision."""
    mixed = resolve_precision(precision, device) == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16) if mixed else nullcontext()


@cache
def keep_freed_memory() -> None:
    """Stops glibc from returning each freed activation to the kernel, which costs a quarter of a step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
