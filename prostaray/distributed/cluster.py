"""Starting Ray on this machine, or joining a cluster."""

import logging
import os
import secrets
import signal
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from prostaray.distributed import in_ray_job
from prostaray.distributed.limits import allowed_cores, allowed_memory_bytes
from prostaray.distributed.private import one_machine_options
from prostaray.distributed.scratch import scratch_folder
from prostaray.errors import InputError
from prostaray.library_settings import environment

OBJECT_STORE_SHARE = 0.3
OWN_LABEL = "prostaray/own"  # on the one node of a cluster that we start


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """Joins a cluster only by `address` or inside a Ray job, never one that happens to run here."""
    if ray.is_initialized():
        yield
    elif address or in_ray_job():
        if address and "://" in address:
            raise InputError(f"--address takes the head's HOST:PORT. To reach {address}, use `ray job submit`.")
        try:
            _init(address or os.environ["RAY_ADDRESS"])
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()
    else:
        with own_cluster():
            yield


@contextmanager
def own_cluster(**options: Any) -> Iterator[None]:
    """A cluster for this process alone, on loopback, behind a token, that contacts nothing."""
    with scratch_folder() as folder:
        # A head asks three cloud metadata addresses who it is, unless its home holds this file.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        # Workers get the real home back, for the credentials in it.
        worker_environment = {"env_vars": {"HOME": str(Path.home())}}
        sizes = {"num_cpus": allowed_cores(), "object_store_memory": int(allowed_memory_bytes() * OBJECT_STORE_SHARE)}
        options = sizes | one_machine_options(folder) | {"labels": {OWN_LABEL: "yes"}} | options
        try:
            with environment({"HOME": folder, "PYTHONUSERBASE": site.getuserbase()}):
                _init(
                    "local",
                    include_dashboard=False,
                    runtime_env=worker_environment,
                    **options,
                )
            yield
        finally:
            ray.shutdown()


def _init(address: str, **options: Any) -> None:
    """Quietly, and without Ray's own handler for SIGTERM."""
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    if signal.getsignal(signal.SIGTERM) is not handler:
        signal.signal(signal.SIGTERM, handler)


def beside_driver() -> NodeAffinitySchedulingStrategy:
    """A scheduling strategy for the node of this process."""
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


def nodes_with_cpus() -> dict[str, str]:
    """A label selector for what reserves no CPU, and which Ray would put on a head that offers none."""
    cpus = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]}
    return _other_than([node for node, count in cpus.items() if not count]) if any(cpus.values()) else {}


def no_other_gpu_node() -> dict[str, str]:
    """A label selector for a fold's tasks, which would keep the GPU workers of finished folds from being released."""
    here = ray.get_runtime_context().get_node_id()
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    if not (ray.get_gpu_ids() and nodes[here].get("CPU")):
        return {}
    return _other_than([node for node, resources in nodes.items() if node != here and resources.get("GPU")])


def _other_than(nodes: list[str]) -> dict[str, str]:
    return {"ray.io/node-id": f"!in({','.join(sorted(nodes))})"} if nodes else {}
