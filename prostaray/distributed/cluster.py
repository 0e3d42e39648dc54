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

import psutil
import ray
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from prostaray.distributed import in_ray_job, usable_cores
from prostaray.distributed.scratch import scratch_folder
from prostaray.errors import InputError
from prostaray.library_settings import environment

OBJECT_STORE_SHARE = 0.3
_SYSTEM_CONFIG = {
    # Examples that fill the store stay in use, so what does not fit goes to disk at once, not after a wait for room.
    "oom_grace_period_s": 0,
    # Nobody reads a private cluster's metrics and events, and one machine has no news for others.
    "enable_metrics_collection": False,
    "event_stats": False,
    "task_events_report_interval_ms": 0,
    "io_context_event_loop_lag_collection_interval_ms": -1,
    "raylet_report_resources_period_milliseconds": 1000,
    "raylet_check_gc_period_milliseconds": 1000,
    "memory_monitor_refresh_ms": 1000,
}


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
        os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
        ray_constants.ENABLE_RAY_CLUSTER = False
        # Workers get the real home back, for the credentials in it.
        worker_environment = {"env_vars": {"HOME": str(Path.home())}}
        options = {"num_cpus": _cores(), "object_store_memory": int(_memory() * OBJECT_STORE_SHARE)} | options
        try:
            with environment({"HOME": folder, "PYTHONUSERBASE": site.getuserbase()}):
                _init(
                    "local",
                    include_dashboard=False,
                    _temp_dir=folder,
                    runtime_env=worker_environment,
                    _system_config=_SYSTEM_CONFIG,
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


def _cores() -> int:
    """Ray reads a container's quota, but not the affinity mask that Slurm and taskset set."""
    return max(1, min(usable_cores(), int(ray._private.utils.get_num_cpus(override_docker_cpu_warning=True))))


def _memory() -> int:
    """Ray reads a container's limit, but not that of a control group below the root, which Slurm sets."""
    limits = [psutil.virtual_memory().total, ray._common.utils.get_system_memory()]
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        group = Path("/sys/fs/cgroup", line.rpartition(":")[2].lstrip("/"))
        files = [folder / "memory.max" for folder in (group, *group.parents)]
        limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdecimal()]
    return min(limits)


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
