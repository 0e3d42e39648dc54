"""Keep a fold's scans on its GPU, where the dense stages' batches are made many times faster than on a CPU."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import torch

from prostaray.geometry.sampling import Volume


def resident(
    examples: Sequence[Any], wanted: Sequence[int], device: torch.device, most_bytes: float
) -> list[Any] | None:
    """The wanted examples with their volumes on the device, each in its place. None if they do not fit."""
    moved: list[Any] = [None] * len(examples)
    spent = 0

    def move(volume: Volume) -> Volume:
        nonlocal spent
        spent += volume.values.nbytes
        return replace(volume, values=volume.stored_tensor().to(device))

    for index in wanted:
        moved[index] = _with_volumes(examples[index], move)
        if spent > most_bytes:
            return None
    return moved


def _with_volumes(example: Any, change: Callable[[Volume], Volume]) -> Any:
    def changed(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: changed(own) for name, own in value.items()}
        return change(value) if isinstance(value, Volume) else value

    return replace(example, **{field.name: changed(getattr(example, field.name)) for field in fields(example)})
