"""Ray Data: the shared examples, and the stream of training batches made from them."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import ray
import ray.data
import torch

from prostaray.geometry.sampling import CPU
from prostaray.models.hardware import best_device, keep_freed_memory
from prostaray.models.stage import Batch
from prostaray.training.plan import Order

BLOCK_BYTES, MAX_BLOCK_STEPS = 24 << 20, 100
BUFFERED_BYTES = 6 * BLOCK_BYTES
# Ray Data keeps a record of every block of an execution, so a long stage takes several.
BLOCKS_AN_EXECUTION = 200


@lru_cache(maxsize=4096)
def _chunk(reference: ray.ObjectRef) -> list[Any]:
    # Arrays stay in the object store's shared memory; only the objects around them are built, once a process.
    return ray.get(reference)


@dataclass(frozen=True, eq=False)
class Shared(Sequence[Any]):
    """A list in the object store. A machine fetches only the chunks that it reads."""

    chunks: list[ray.ObjectRef]
    chunk_size: int
    length: int

    @staticmethod
    def of(items: Iterable[Any], chunk_size: int) -> "Shared":
        chunks, length, remaining = [], 0, iter(items)
        while chunk := list(islice(remaining, chunk_size)):
            chunks.append(ray.put(chunk))
            length += len(chunk)
        return Shared(chunks, chunk_size, length)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return _chunk(self.chunks[index // self.chunk_size])[index % self.chunk_size]


def configured(rows: int, blocks: int) -> ray.data.Dataset:
    """The numbers below `rows`, to be mapped quietly, in order and within a fixed buffer."""
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=BUFFERED_BYTES
    )
    return ray.data.range(rows, override_num_blocks=blocks)


@dataclass(frozen=True)
class _Extractor:
    order: Order
    examples: Shared
    steps: range

    def extract(self, block: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        keep_freed_memory()
        device = best_device() if ray.get_gpu_ids() else CPU
        batches = [self.order.batch(self.examples, self.steps[index], device) for index in block["id"]]
        return {name: torch.stack([batch[name] for batch in batches]).cpu().numpy() for name in batches[0]}

    __call__ = extract


def stream(order: Order, examples: Shared, gpu_share: float = 0) -> Iterator[Batch]:
    """The order's batches, one a row, made by Ray Data on whichever cores are free or on a share of a GPU."""
    batch_bytes = sum(column.nbytes for column in order.batch(examples, order.steps[0], CPU).values())
    block_steps = int(np.clip(BLOCK_BYTES // batch_bytes, 1, MAX_BLOCK_STEPS))
    for first in range(0, len(order.steps), block_steps * BLOCKS_AN_EXECUTION):
        steps = order.steps[first : first + block_steps * BLOCKS_AN_EXECUTION]
        dataset = configured(len(steps), -(-len(steps) // block_steps))
        if gpu_share:
            dataset = dataset.map_batches(
                _Extractor,
                fn_constructor_args=(order, examples, steps),
                compute=ray.data.ActorPoolStrategy(size=1),
                batch_size=block_steps,
                num_gpus=gpu_share,
            )
        else:
            dataset = dataset.map_batches(_Extractor(order, examples, steps).extract, batch_size=None)
        for block in dataset.iter_batches(batch_size=None, batch_format="numpy"):
            for row in range(len(next(iter(block.values())))):
                yield {name: torch.tensor(column[row]) for name, column in block.items()}
