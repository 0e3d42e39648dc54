"""The command on clusters of several nodes, all on this machine."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager

import psutil
import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.cluster_utils import Cluster

from prostaray.data.names import relative_path
from prostaray.errors import InputError
from prostaray.library_settings import environment
from prostaray.runs.summary import read_summary
from prostaray.storage.location import Location
from prostaray.storage.locks import locked
from tests.clusters import (
    ROOT,
    assert_same_results,
    embedded_store,
    finish,
    hardware,
    kill_all,
    mlflow_runs,
    private_environment,
    ray_head,
    started,
    submit,
    train_arguments,
)
from tests.servers import mlflow_server, s3_server, wait_until


def test_the_cluster_file_passes_rays_schema_and_scales_spot_workers_from_zero(monkeypatch):
    monkeypatch.chdir(ROOT)
    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    for name in ("gpu", "cpu"):
        node = config["available_node_types"][name]
        assert (node["min_workers"], node["node_config"]["InstanceMarketOptions"]["MarketType"]) == (0, "spot")
    types = config["available_node_types"]
    assert all(node["node_config"]["ImageId"].startswith("resolve:ssm:") for node in types.values())
    # A node type's own commands replace the common ones.
    assert types["gpu"]["worker_setup_commands"][:-1] == config["setup_commands"][1:]
    assert "aws.node_provider" in config["head_setup_commands"][-1]
    assert "0.0.0.0" not in json.dumps(config) and "ray-wheels" not in json.dumps(config)
    assert f":{ray.__version__}-" in config["docker"]["image"]


def test_the_constraints_that_clusters_install_pin_every_dependency():
    pinned = {
        line.partition("==")[0].lower().replace("_", "-")
        for line in (ROOT / "constraints.txt").read_text().splitlines()
    }
    for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        assert requirement.partition(">")[0].partition("[")[0].lower() in pinned


@contextmanager
def head_without_cpus(extra=None):
    with private_environment() as private, environment(private | (extra or {})), pytest.MonkeyPatch.context() as patch:
        patch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
        try:
            yield cluster
        finally:
            cluster.shutdown()


@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")
def test_two_nodes_that_share_no_folder_train_through_s3_and_an_mlflow_server(phantom_tables, tmp_path):
    for name in ("s3", "mlflow"):
        (tmp_path / name).mkdir()
    log, data, run = tmp_path / "log", Location.parse("s3://prostate/data"), Location.parse("s3://prostate/run")
    with (
        s3_server(tmp_path / "s3") as s3,
        mlflow_server(tmp_path / "mlflow") as tracking,
        head_without_cpus(s3) as cluster,
    ):
        worker = cluster.add_node(num_cpus=2)
        for file in phantom_tables["mr"].parent.iterdir():
            (data / file.name).write_bytes(file.read_bytes())
        address, to_server = f"--address={cluster.address}", {"MLFLOW_TRACKING_URI": tracking.url}
        with started([*train_arguments("mr", data, run), address], log, to_server) as job:
            wait_until(lambda: (run / "config.json").exists() or job.poll() is not None, "the run to start")
            with pytest.raises(InputError, match="Another job"), locked(run):
                pass
            assert job.wait(900) == 0, log.read_text()
        record = json.loads((run / "config.json").read_bytes())
        assert {fold["node"] for fold in record["trained_on_hardware"].values()} == {worker.node_id}
        client, runs = mlflow_runs(tracking.url)
        assert set(runs) == {"train mr", "fold 0", "fold 1"}
        sent = {file.path for file in client.list_artifacts(runs["train mr"].info.run_id)}
        assert {"config.json", "metrics.csv"} <= sent and "report.html" not in sent

        (model,) = client.search_logged_models([runs["train mr"].info.experiment_id])
        client.create_registered_model("prostate")
        client.create_model_version("prostate", model.model_uri, model_id=model.model_id)
        scan, masks = (data / "phantom00.nii.gz").read_bytes(), Location.parse("s3://prostate/masks")
        (data / "phantom00.nii.gz").write_text("damaged")
        segment = ["segment", data, "--model=models:/prostate/1", f"--out={masks}", address]
        with started(segment, log, to_server) as job:
            assert job.wait(900) == 1
        assert "phantom00" in log.read_text() and "7 done, 0 skipped, 1 failed" in log.read_text()
        (data / "phantom00.nii.gz").write_bytes(scan)
        finish(segment, log, to_server)
        assert "1 done, 7 skipped, 0 failed" in log.read_text()
        finish(["evaluate", masks, data, "--out=s3://prostate/scores", address], log, to_server)
        assert read_summary(Location.parse("s3://prostate/scores")).headline["dsc"] > 0.85


@pytest.mark.drill
@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")
def test_a_killed_run_on_s3_is_taken_over_and_outlasts_its_tracking_server(phantom_tables, tmp_path):
    for name in ("s3", "mlflow"):
        (tmp_path / name).mkdir()
    log, run = tmp_path / "log", Location.parse("s3://prostate/run")
    arguments = train_arguments("trus", phantom_tables["trus"], run)
    finish(train_arguments("trus", phantom_tables["trus"], tmp_path / "expected"), log)
    with s3_server(tmp_path / "s3") as s3, mlflow_server(tmp_path / "mlflow") as tracking, environment(s3):
        to_server = {"MLFLOW_TRACKING_URI": tracking.url}
        with started(arguments, log, to_server):
            wait_until((run / "checkpoints/affinity").files, "a checkpoint")
        with started(arguments, log, to_server) as job:
            with tracking.frozen():
                wait_until(lambda: (run / "summary.json").exists() or job.poll() is not None, "the results")
            assert job.wait(300) == 0, log.read_text()
        client, runs = mlflow_runs(tracking.url)
        assert {one.info.status for one in runs.values()} == {"FINISHED"}
        assert [point.step for point in client.get_metric_history(runs["fold 0"].info.run_id, "cnn loss")][-1] == 60

        finish(arguments, log)  # without a server, the record goes to a store in the bucket
        fetched = tmp_path / "fetched"
        for file in run.files():
            (Location.parse(fetched) / relative_path(file, run)).write_bytes(file.read_bytes())
        assert_same_results(fetched, tmp_path / "expected")
        assert set(mlflow_runs(embedded_store(fetched))[1]) == set(runs)


JOIN = """
import sys, time
from ray._private import node, parameter
options = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0, "runtime_env_dir_name": "own"}
worker = node.Node(parameter.RayParams(gcs_address=sys.argv[1], num_cpus=2, **options), head=False)
print("Joined as", worker.node_id, flush=True)
time.sleep(3600)
"""


@pytest.mark.drill
@pytest.mark.skipif(not shutil.which("unshare") or os.geteuid() != 0, reason="needs a mount namespace")
@pytest.mark.parametrize("method", ["mr", "trus"])
def test_a_submitted_run_trains_on_a_worker_that_cannot_see_the_drivers_disk(method, phantom_tables, tmp_path):
    disk = tmp_path / "disk"
    table = shutil.copytree(phantom_tables[method].parent, disk / "data") / "cases.csv"
    with (
        private_environment() as private,
        ray_head(tmp_path, private | {"TMPDIR": str(disk)}, "--num-cpus=0") as (address, dashboard, _),
    ):
        hidden = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', disk]
        worker = psutil.Popen(
            [*hidden, tmp_path / "venv/bin/python", "-c", JOIN, address],
            cwd=tmp_path,
            env=os.environ | private | {"PYTHONPATH": ""},
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            node = next(line for line in worker.stdout if line.startswith("Joined as")).split()[-1]
            done = submit(dashboard, private, *train_arguments(method, table, disk / "run"))
        finally:
            kill_all([worker, *worker.children(recursive=True)])
    assert done.returncode == 0, done.stdout + done.stderr
    assert {where["node"] for where in hardware(disk / "run").values()} == {node}
    assert read_summary(Location.parse(disk / "run")).headline["dsc"] > 0.8


@pytest.mark.drill
@pytest.mark.parametrize("method", ["mr", "trus"])
def test_a_lost_worker_node_changes_nothing(method, phantom_tables, tmp_path):
    def arguments(name):
        return train_arguments(method, phantom_tables[method], tmp_path / name, **{"cluster.checkpoint_seconds": 0})

    with head_without_cpus() as cluster:
        nodes = {node.node_id: node for node in (cluster.add_node(num_cpus=1) for _ in range(2))}
        finish([*arguments("expected"), f"--address={cluster.address}"], tmp_path / "log")
        with started([*arguments("run"), f"--address={cluster.address}"], tmp_path / "log") as job:

            def used():
                return [
                    where["node"]
                    for plan, where in hardware(tmp_path / "run").items()
                    if "fold" in plan and where["node"] in nodes
                ]

            wait_until(used, "a fold on a worker")
            cluster.remove_node(nodes.pop(lost := used()[0]), allow_graceful=False)
            assert job.wait(900) == 0, (tmp_path / "log").read_text()
    assert lost not in {where["node"] for plan, where in hardware(tmp_path / "run").items() if "fold" in plan}
    assert_same_results(tmp_path / "run", tmp_path / "expected")


@pytest.mark.drill
@pytest.mark.skipif(
    not (shutil.which("strace") and shutil.which("ip")) or os.geteuid() != 0, reason="needs a namespace"
)
def test_the_demo_attempts_no_connection_beyond_loopback(tmp_path):
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_"))}
    isolated = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    traced = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect", "-o", tmp_path / "trace"]
    subprocess.run(
        [*isolated, *traced, sys.executable, "-m", "prostaray", "demo"],
        cwd=tmp_path,
        env=plain | {"HOME": str(tmp_path)},
        check=True,
    )
    attempts = [line for line in (tmp_path / "trace").read_text().splitlines() if "AF_INET" in line]
    assert attempts
    assert not [line for line in attempts if "htons(53)" in line or not ("127.0.0.1" in line or '"::1"' in line)]
