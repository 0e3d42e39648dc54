"""What we need of Ray and it has no public interface for. Check each before allowing another release of Ray."""

import os
from collections.abc import Mapping
from typing import Any

from ray._private import ray_constants

HEAD = "node:__internal_head__"  # the resource that marks the head node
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


def one_machine_options(folder: str) -> dict[str, Any]:
    """Binds the next cluster to loopback. Gives the keywords of `ray.init` that keep it quiet and in `folder`."""
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False  # read from that variable when Ray was imported
    return {"_temp_dir": folder, "_system_config": _SYSTEM_CONFIG}


def start_data_actor_here() -> None:
    """Ray Data's own actor stays for good where it is first used, and would keep a worker from being released."""
    from ray.data._internal.stats import get_or_create_stats_actor

    get_or_create_stats_actor()


def kuberay_config(namespace: str, name: str) -> Mapping[str, Any] | None:
    """A RayCluster's limits, in the form of cluster.yaml. None if it does not autoscale."""
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
    from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient

    cluster = KubernetesHttpApiClient(namespace).get(f"rayclusters/{name}")
    return _derive_autoscaling_config_from_ray_cr(cluster) if cluster["spec"].get("enableInTreeAutoscaling") else None
