"""Ray Data: the shared examples, and the stream of training batches made from them."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
import ray
import ray.data
import torch

from prostaray.distributed.cluster import no_other_gpu_node
from prostaray.distributed.gpus import reserved_device
from prostaray.geometry.sampling import CPU
from prostaray.models.hardware import keep_freed_memory
from prostaray.models.stage import Batch
from prostaray.training.plan import BatchSchedule

Block = dict[str, np.ndarray]
# Each block costs the fold 20 ms, but one of 32 MB or more gets fresh pages from the kernel, which costs more.
BLOCK_BYTES, MAX_BLOCK_STEPS = 28 << 20, 100
BLOCKS_A_STRETCH = (3, 16)  # by the cluster's cores


@lru_cache(maxsize=4096)
def _chunk(reference: ray.ObjectRef) -> list[Any]:
    # Arrays stay in the object store's shared memory; only the objects around them are built, once a process.
    return ray.get(reference)


@dataclass(frozen=True, eq=False)
class SharedList(Sequence[Any]):
    """A list in the object store. A machine fetches only the chunks that it reads."""

    chunks: list[ray.ObjectRef]
    chunk_size: int
    length: int

    @staticmethod
    def of(items: Iterable[Any], chunk_size: int) -> "SharedList":
        """Puts the items into the object store, a chunk at a time."""
        chunks, length, remaining = [], 0, iter(items)
        while chunk := list(islice(remaining, chunk_size)):
            chunks.append(ray.put(chunk))
            length += len(chunk)
        return SharedList(chunks, chunk_size, length)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return (item for chunk in self.chunks for item in _chunk(chunk))

    def __getitem__(self, index: Any) -> Any:
        return _chunk(self.chunks[index // self.chunk_size])[index % self.chunk_size]


def ordered_range(rows: int, blocks: int, nodes: dict[str, str] | None = None) -> ray.data.Dataset:
    """The numbers below `rows`, to be mapped quietly and in order, on the nodes that a label selector allows."""
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    context.memory_usage_poll_interval_s = None
    numbers = ray.data.range(rows, override_num_blocks=blocks)
    numbers.context.execution_options.label_selector = nodes or None
    return numbers


def _extract(block: Block, order: BatchSchedule, examples: SharedList, first: int) -> Block:
    keep_freed_memory()
    device = reserved_device()
    batches = [order.batch(examples, first + int(index), device) for index in block["id"]]
    return {name: torch.stack([batch[name] for batch in batches]).cpu().numpy() for name in batches[0]}


def stream(order: BatchSchedule, examples: SharedList, gpu_share: float = 0) -> Iterator[Batch]:
    """The order's batches, one a row, made by Ray Data on whichever cores are free or on a share of a GPU.

    One stretch of steps is made while the one before is trained on, which bounds memory. Ray Data's own backpressure
    would too, but an execution that is held back spins, and takes a third of a core from each fold.
    """
    batch_bytes = sum(column.nbytes for column in order.batch(examples, order.steps[0], CPU).values())
    block_steps = int(np.clip(BLOCK_BYTES // batch_bytes, 1, MAX_BLOCK_STEPS))
    stretch = block_steps * int(np.clip(ray.cluster_resources().get("CPU", 0) // 2, *BLOCKS_A_STRETCH))
    # By default Ray would start a new process for every task that uses a GPU.
    resources: dict[str, Any] = {"num_gpus": gpu_share, "max_calls": 0, "batch_size": block_steps} if gpu_share else {}

    def blocks_from(first: int) -> list[Any]:
        count = min(stretch, order.steps.stop - first)
        numbers = ordered_range(count, -(-count // block_steps), None if gpu_share else no_other_gpu_node())
        batches = numbers.map_batches(partial(_extract, order=order, examples=examples, first=first), **resources)
        return list(batches.iter_batches(batch_size=None, batch_format="numpy"))

    with ThreadPoolExecutor(1) as ahead:
        coming = ahead.submit(blocks_from, order.steps.start)
        for first in order.steps[::stretch]:
            blocks = coming.result()
            if first + stretch < order.steps.stop:
                coming = ahead.submit(blocks_from, first + stretch)
            for block in blocks:
                for row in range(len(next(iter(block.values())))):
                    yield {name: torch.tensor(column[row]) for name, column in block.items()}
