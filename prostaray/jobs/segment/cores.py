"""Spread a cohort over this machine's cores by scan.

Threads that share one scan wait for each other by spinning, which on a busy machine costs many times the work.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from prostaray.distributed import usable_cores
from prostaray.distributed.mapping import MAX_THREADS, in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")


def by_scan(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Maps in order. Each scan gets one core, unless there are more cores than scans at a time."""
    import torch
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    each = max(min(usable_cores() // min(len(items), MAX_THREADS), before), 1)

    def alone(item: Item) -> Result:
        torch.set_num_threads(each)  # for the calling thread
        return function(item)

    try:
        with threadpool_limits(1, "blas"):
            yield from in_threads(alone, items)
    finally:
        torch.set_num_threads(before)
