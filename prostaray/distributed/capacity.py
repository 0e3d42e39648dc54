"""What a cluster has, and what its autoscaler may start. Ray does not publish the latter, so it is read on the head."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import ray
import yaml

from prostaray.distributed.cluster import OWN_LABEL
from prostaray.distributed.private import HEAD, kuberay_config

if TYPE_CHECKING:
    from prostaray.runs.config import ClusterSettings

POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
Resources = Mapping[str, float]
AutoscalerConfig = Mapping[str, Any]  # as in cluster.yaml


@dataclass(frozen=True)
class Capacity:
    """The most that the cluster has, or that its autoscaler may start."""

    cpus: int
    gpus: int
    node_cpus: int  # of the largest machine
    gpu_problem: str | None = field(default=None, compare=False)  # why some that Ray counts do not count here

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


def capacity(settings: "ClusterSettings | None" = None, autoscaled: bool = True) -> Capacity:
    """What the connected cluster offers. Without `autoscaled`, only its running nodes count.

    With a run's `settings`, the GPUs of running nodes are tried, and what the user has stated stands.
    """
    nodes = [node for node in ray.nodes() if node["Alive"]]
    running, problems = [dict(node["Resources"]) for node in nodes], []
    for node, resources in zip(nodes, running, strict=True):
        if settings and settings.use_gpus is not False and resources.get("GPU"):
            from prostaray.distributed.gpus import problem_on  # brings in torch

            if problem := problem_on(node["NodeID"]):
                problems.append(problem)
                del resources["GPU"]
    may_grow = autoscaled and not any(OWN_LABEL in node["Labels"] for node in nodes)
    found = Capacity.of(running, _config_on_head() if may_grow else None)
    stated = {"cpus": settings.cpus, "gpus": settings.gpus} if settings and may_grow else {}
    stated = {name: count for name, count in stated.items() if count is not None}
    return replace(found, **stated, gpu_problem=next(iter(problems), None))  # type: ignore[arg-type]


def _config_on_head() -> AutoscalerConfig | None:
    session = ray.get_runtime_context().get_session_name()
    if driver_is_on_head():
        return autoscaler_config(session)
    return ray.get(ray.remote(num_cpus=0, resources={HEAD: 0.001})(autoscaler_config).remote(session))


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
    if name := os.environ.get("RAY_CLUSTER_NAME"):
        with suppress(OSError):  # KubeRay lets the head read it only where it autoscales
            return kuberay_config(POD_NAMESPACE.read_text().strip(), name)
    return None
