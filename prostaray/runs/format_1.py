"""Upgrade runs and models of format 1. format-1.json holds that release's constants and defaults, and never changes."""

import json
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from prostaray.storage.hashes import digest


@cache
def values(method: str) -> dict[str, Any]:
    """The method's `settings` and `specification` as they were."""
    return json.loads(Path(__file__).with_name("format-1.json").read_bytes()).get(method, {})


def upgrade(content: dict[str, Any]) -> dict[str, Any]:
    """Gives a run's record or a model's description the specification that was constants in the code."""
    known = {"modalities": content["modalities"]} if "modalities" in content else {}
    return content | {"specification": values(content["method"])["specification"] | known}


def fingerprint(method: str, settings: Any, weights: bytes) -> str:
    """The name by which a fine-tuning run of format 1 knows its source model."""

    def as_it_was(value: Any, former: Any) -> str:
        if not is_dataclass(value):
            return repr(value)
        fields = (f"{name}={as_it_was(getattr(value, name), former[name])}" for name in former)
        return f"{type(value).__name__}({', '.join(fields)})"

    return digest(as_it_was(settings, values(method)["settings"]).encode(), weights)
