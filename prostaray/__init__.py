"""Prostate segmentation for MR and ultrasound. Research software, not a medical device."""

import sys
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from prostaray.errors import InputError, with_python_wording

if TYPE_CHECKING:
    from prostaray.jobs.check import check
    from prostaray.jobs.compare import compare
    from prostaray.jobs.correct import correct
    from prostaray.jobs.evaluate.job import evaluate
    from prostaray.jobs.export.job import export
    from prostaray.jobs.loaded_model import load, read
    from prostaray.jobs.segment.job import segment
    from prostaray.jobs.train.job import train, tune

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "check",
    "compare",
    "correct",
    "evaluate",
    "export",
    "load",
    "read",
    "segment",
    "train",
    "tune",
]
_MODULES = {"load": "loaded_model", "read": "loaded_model", "train": "train.job", "tune": "train.job"}
_MODULES |= {"check": "check", "compare": "compare", "evaluate": "evaluate.job", "segment": "segment.job"}
_MODULES |= {"correct": "correct", "export": "export.job"}


def __getattr__(name: str) -> Any:
    """Imports a function when it is first used, as torch, Ray and MLflow each take seconds."""
    if name not in _MODULES:
        raise AttributeError(f"module 'prostaray' has no attribute '{name}'")
    if sys.platform == "win32" and name in ("train", "tune"):
        return resolve_name("prostaray.distributed:require_ray")
    return globals().setdefault(name, with_python_wording(resolve_name(f"prostaray.jobs.{_MODULES[name]}:{name}")))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
