"""The base of all typed configuration. Plain dataclasses, so that models need no validation library."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

RESNET = "timm/resnet18.a1_in1k"  # the pretrained encoder of the preset `best`
Preset = Literal["tiny", "cpu", "gpu", "best", "paper"]
Precision = Literal["auto", "bfloat16", "float32"]


class Settings:
    """A group of settings. When it is read, an unknown key or a number that is not finite is an error."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}


def bounded(default: Any, **limits: float) -> Any:
    """A field whose limits (gt, ge, le, multiple_of) are checked when configuration is read."""
    return field(default=default, metadata=limits)


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of nested mappings, with its keys joined by dots."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@dataclass(frozen=True)
class Schedule(Settings):
    """How long and how fast one network trains."""

    steps: int = bounded(1000, gt=0)
    batch: int = bounded(16, gt=0)  # examples drawn for a step
    optimiser: Literal["muon", "adam", "sgd"] = "muon"
    learning_rate: float = bounded(8e-3, gt=0)
    weight_decay: float = bounded(0.05, ge=0)
    anneal: bool = True  # warm up, hold, then fall linearly to zero

    def gentler(self, extended: bool = False) -> "Schedule":
        """For fine-tuning, so that a few cases do not wash out what a model knows. New outputs or inputs need more."""
        steps, rate = (2, 2) if extended else (10, 8)
        return replace(self, steps=max(self.steps // steps, 20), learning_rate=self.learning_rate / rate)
