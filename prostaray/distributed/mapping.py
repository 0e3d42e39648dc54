"""One function over many cases: through Ray Data on a cluster, else in a plain loop that never imports Ray."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
BLOCKS_A_CORE, MAX_BLOCK_ITEMS = 2, 32


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def map_items(
    function: Callable[[Item], Result], items: Iterable[Item], address: str | None = None, local_files: bool = False
) -> Iterator[Result]:
    """Results in any order. With `local_files`, the work stays on the machine whose disk holds them."""
    items = list(items)
    if not items or not (address or in_ray_job() or ("ray" in sys.modules and sys.modules["ray"].is_initialized())):
        yield from map(function, items)
        return
    import ray

    from prostaray.distributed.cluster import capacity, connected
    from prostaray.distributed.datasets import configured

    with connected(address):
        cores, selector = capacity().cpus, None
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
            return {"result": [pickle.dumps(function(items[index])) for index in block["id"]]}

        blocks = min(len(items), max(BLOCKS_A_CORE * cores, len(items) // MAX_BLOCK_ITEMS))
        dataset = configured(len(items), blocks).map_batches(apply, batch_size=None, label_selector=selector)
        for row in dataset.iter_rows():
            yield pickle.loads(row["result"])
