"""What a cluster has, and what its autoscaler may start. Ray does not publish the latter, so it is read on the head."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

HEAD = "node:__internal_head__"
POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
Resources = Mapping[str, float]
AutoscalerConfig = Mapping[str, Any]  # as in cluster.yaml


@dataclass(frozen=True)
class Capacity:
    """The most that the cluster has, or that its autoscaler may start."""

    cpus: int
    gpus: int
    node_cpus: int  # of the largest machine

    @staticmethod
    def of(running: Sequence[Resources], config: AutoscalerConfig | None) -> "Capacity":
        """Adds up the running nodes, or what the autoscaler may start if that is more."""
        config = config or {}
        limit = config.get("max_workers", 0)
        kinds = [
            (kind.get("resources", {}), min(kind.get("max_workers", limit), limit))
            for name, kind in config.get("available_node_types", {}).items()
            if name != config["head_node_type"]
        ]

        def most(resource: str) -> int:
            total, machines = sum(node.get(resource, 0) for node in running if HEAD in node), 0
            for each, count in sorted(((node.get(resource, 0), count) for node, count in kinds), reverse=True):
                total += each * min(count, limit - machines)
                machines = min(machines + count, limit)
            return int(max(total, sum(node.get(resource, 0) for node in running)))

        largest = max(node.get("CPU", 0) for node in [*running, *(node for node, count in kinds if count)])
        return Capacity(most("CPU"), most("GPU"), int(largest))


def capacity(autoscaled: bool = True) -> Capacity:
    """What the connected cluster offers. Without `autoscaled`, only its running nodes count."""
    running = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    session = ray.get_runtime_context().get_session_name()
    if not autoscaled or ray._private.worker.global_worker.node.head:  # or this process started the cluster
        return Capacity.of(running, None)
    if driver_is_on_head():
        return Capacity.of(running, autoscaler_config(session))
    on_head = ray.remote(num_cpus=0, resources={HEAD: 0.001})(autoscaler_config)
    return Capacity.of(running, ray.get(on_head.remote(session)))


def driver_is_on_head() -> bool:
    """Whether this process runs on the cluster's head node."""
    here = ray.get_runtime_context().get_node_id()
    return any(node["NodeID"] == here and HEAD in node["Resources"] for node in ray.nodes())


def autoscaler_config(session: str) -> AutoscalerConfig | None:
    """The file that this cluster's autoscaler was started with, or on KubeRay the cluster's own resource."""
    for process in psutil.process_iter(["cmdline", "cwd"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        if session in options.get("--logs-dir", "") and (file := options.get("--autoscaling-config")):
            return yaml.safe_load(Path(process.info["cwd"] or "", os.path.expanduser(file)).read_bytes())
    return _kuberay_config(name) if (name := os.environ.get("RAY_CLUSTER_NAME")) else None


def _kuberay_config(name: str) -> AutoscalerConfig | None:
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
    from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient

    try:
        cluster = KubernetesHttpApiClient(POD_NAMESPACE.read_text().strip()).get(f"rayclusters/{name}")
    except OSError:  # KubeRay lets the head read it only where it autoscales
        return None
    return _derive_autoscaling_config_from_ray_cr(cluster) if cluster["spec"].get("enableInTreeAutoscaling") else None
