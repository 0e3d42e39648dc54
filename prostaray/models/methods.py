"""The methods. Shared code asks a method's record, and never which method it is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from prostaray.errors import InputError
from prostaray.models.mr import settings as mr
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.settings import Preset
from prostaray.models.specification import Specification
from prostaray.models.trus import settings as trus
from prostaray.models.trus.specification import TrusSpecification


@dataclass(frozen=True)
class Method:
    """A way to segment. Its training steps are in the module of its name in `jobs.train`."""

    name: str
    settings: type
    specification: type[Specification]
    preset: Callable[[Preset], Any]
    for_fine_tuning: Callable[
        [Any, Any, bool], Any
    ]  # from the source's settings, a preset's, and whether it gains outputs
    prepare: Callable[..., Any]  # what training keeps of a scan and its mask. It refuses what it cannot learn
    segmenter: Callable[..., Any]  # from settings, specification, the folds' weights, shared weights and a device
    modalities: tuple[str, ...]  # of the DICOM that it can be trained on
    needs_volumes: bool
    held_out: Mapping[Any, float] = field(default_factory=dict)  # the share of subjects to draw for each split


def _lazy(name: str) -> Callable[..., Any]:
    """Imported when it is called, since --help and `check` need not wait for torch."""
    return lambda *arguments: resolve_name(f"prostaray.models.{name}")(*arguments)


METHODS = {
    method.name: method
    for method in (
        Method(
            "mr",
            mr.MrSettings,
            MrSpecification,
            mr.preset,
            mr.for_fine_tuning,
            prepare=_lazy("mr.examples:prepare"),
            segmenter=_lazy("mr.segmenter:MrSegmenter"),
            modalities=("MR",),
            needs_volumes=True,
        ),
        Method(
            "trus",
            trus.TrusSettings,
            TrusSpecification,
            trus.preset,
            trus.for_fine_tuning,
            prepare=_lazy("trus.slices:size_of"),
            segmenter=_lazy("trus.segmenter:TrusSegmenter"),
            modalities=("MR", "US"),
            needs_volumes=False,
            held_out={"test": 0.2, "calibration": 0.1},
        ),
    )
}


def method_named(name: str) -> Method:
    """The method's record."""
    if name not in METHODS:
        raise InputError(f"'{name}' is not a method. Give one of {', '.join(METHODS)}.")
    return METHODS[name]


def method_of(settings: object) -> Method:
    """The method that has these settings."""
    return next(method for method in METHODS.values() if isinstance(settings, method.settings))
