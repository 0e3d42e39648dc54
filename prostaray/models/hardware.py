"""What is chosen from the machine: device, precision, memory allocation."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from prostaray.models.settings import Precision

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def best_device() -> torch.device:
    """A GPU if torch sees one, else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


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
