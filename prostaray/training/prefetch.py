"""Keeping a GPU fed."""

from collections.abc import Iterable, Iterator

import torch

from prostaray.models.stage import Batch


def prefetched(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """Copies each batch from pinned memory on a side stream, while the GPU still works on the steps before it."""
    if device.type != "cuda":
        yield from batches
        return
    copying, computing = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    for batch in batches:
        with torch.cuda.stream(copying):
            copied = {name: column.pin_memory().to(device, non_blocking=True) for name, column in batch.items()}
        computing.wait_stream(copying)
        for column in copied.values():
            column.record_stream(computing)
        yield copied
