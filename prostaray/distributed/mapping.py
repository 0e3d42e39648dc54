"""One function over many cases: through Ray Data on a cluster, else in a plain loop that never imports Ray."""

import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from prostaray.distributed import in_ray_job, require_ray, usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
BLOCKS_A_CORE, MAX_BLOCK_ITEMS, MAX_THREADS = 2, 32, 8


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Maps on this machine, in order and only a few items ahead, so that decoded volumes do not pile up."""
    threads = min(usable_cores(), MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
        finally:
            pool.shutdown(cancel_futures=True)  # after Ctrl-C, only what has begun is finished


def map_items(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    address: str | None = None,
    local_files: bool = False,
    without_ray: Callable[[Any, Any], Iterator[Any]] = map,
) -> Iterator[Result]:
    """Results in the items' order. With `local_files`, the work stays on the machine whose disk holds them."""
    items = list(items)
    if not items or not (address or in_ray_job() or ("ray" in sys.modules and sys.modules["ray"].is_initialized())):
        yield from (without_ray if len(items) > 1 else map)(function, items)
        return
    require_ray()
    import ray

    from prostaray.distributed.capacity import capacity
    from prostaray.distributed.cluster import connected
    from prostaray.distributed.datasets import ordered_range

    with connected(address):
        offered = capacity()
        cores, selector = offered.cpus, None
        if local_files or not cores:
            here = ray.get_runtime_context().get_node_id()
            cores = int(next(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["NodeID"] == here))
            selector = {"ray.io/node-id": here}
        if not cores:
            yield from map(function, items)
            return
        shared = ray.put((function, items))

        def apply(block: dict[str, Any]) -> dict[str, Any]:
            function, items = ray.get(shared)
            return {"id": block["id"], "result": [pickle.dumps(function(items[index])) for index in block["id"]]}

        blocks = min(len(items), max(BLOCKS_A_CORE * cores, len(items) // MAX_BLOCK_ITEMS))
        # A task sees every GPU of its machine, and one for each core would fill the first one's memory.
        hidden = {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}} if offered.gpus else None
        dataset = ordered_range(len(items), blocks, selector).map_batches(apply, batch_size=None, runtime_env=hidden)
        for index, row in enumerate(dataset.iter_rows()):
            if row["id"] != index:
                raise RuntimeError(f"Ray Data gave result {row['id']} in place {index}")
            yield pickle.loads(row["result"])
