"""Our own cluster file under Ray's real autoscaler, with simulated machines."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml

from tests.clusters import ROOT, hardware, private_environment, ray_head, saved_steps, submit, train_arguments
from tests.servers import wait_until

pytestmark = pytest.mark.drill
# The simulation knows only these for the head.
HEAD_ID, HEAD_TYPE, HEAD_PORT = "f" * 51 + "00000", "ray.head.default", 6379


def simulated_cluster_file():
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    types = config["available_node_types"]
    types[HEAD_TYPE] = types.pop(config["head_node_type"])
    for node in types.values():
        node.pop("docker", None)
        node.pop("worker_setup_commands", None)
        node["resources"] |= {"CPU": min(node["resources"]["CPU"], 1), "object_store_memory": 500_000_000}
    switches = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple")
    provider = {"type": "external", "module": "simulated_machines.Provider", "head_node_id": HEAD_ID}
    lists = ("initialization_commands", "setup_commands", "head_start_ray_commands", "worker_start_ray_commands")
    return (
        config
        | {"provider": provider | dict.fromkeys(switches, True), "head_node_type": HEAD_TYPE}
        | {"idle_timeout_minutes": 0.1, "docker": {}, "file_mounts": {}, "auth": {}}
        | {key: [] for key in (*lists, "cluster_synced_files", "rsync_exclude", "rsync_filter")}
    )


@contextmanager
def autoscaling_cluster(folder):
    """Gives a function that submits a command, and one that counts the GPU workers and all workers."""
    (folder / "cluster.yaml").write_text(yaml.safe_dump(simulated_cluster_file()))
    shutil.copy(Path(__file__).with_name("simulated_machines.py"), folder)
    simulated = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "1"}
    simulated |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), HEAD_ID)
    simulated["PROSTARAY_SIMULATED_GPUS"] = "1"
    options = ("--num-cpus=0", "--autoscaling-config=cluster.yaml")
    with (
        private_environment() as private,
        ray_head(folder, private | simulated, *options, port=HEAD_PORT) as (_, dashboard, head),
    ):

        def workers():
            raylets = []
            for child in head.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    raylets += [" ".join(child.cmdline())] if child.name() == "raylet" else []
            return sum("GPU,1" in line for line in raylets), len(raylets) - 1

        yield lambda *arguments: submit(dashboard, private, *arguments), workers


def test_a_run_goes_from_no_gpu_workers_to_five_and_back(phantom_tables, tmp_path):
    with autoscaling_cluster(tmp_path) as (command, workers):
        assert workers() == (0, 0)
        done = command(*train_arguments("mr", phantom_tables["mr"], tmp_path / "run", folds=5))
        assert done.returncode == 0, done.stdout + done.stderr
        folds = hardware(tmp_path / "run").values()
        assert len({fold["node"] for fold in folds}) == 5 and {fold["gpus"] for fold in folds} == {"0"}
        wait_until(lambda: workers() == (0, 0), "the workers to be released", within_s=60)


def test_each_gpu_worker_is_released_when_its_own_fold_ends(phantom_tables, tmp_path):
    """The baseline trains four times as long as the four folds."""
    settings = {"folds": 4, "trus.baselines": "[single]", "trus.network.schedule.steps": 600}
    run = tmp_path / "run"
    with autoscaling_cluster(tmp_path) as (command, workers), ThreadPoolExecutor(1) as background:
        job = background.submit(command, *train_arguments("trus", phantom_tables["trus"], run, **settings))
        wait_until(lambda: workers()[0] == 5 or job.done(), "five GPU workers")
        wait_until(lambda: workers()[0] <= 1 or job.done(), "four to be released", within_s=600)
        steps = saved_steps(run)
        assert job.result().returncode == 0, job.result().stdout
        assert steps["fold0"] == 600 and steps.get("single", 0) < saved_steps(run)["single"]
        wait_until(lambda: workers() == (0, 0), "the rest to be released", within_s=60)
