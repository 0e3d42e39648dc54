"""Whole runs, killed. `make test` takes one sample; `make drill` does all."""

import os
import shutil
import signal
import subprocess
import time
from functools import cache

import numpy as np
import psutil
import pytest
from mlflow import MlflowClient

from tests.clusters import alive, assert_same_results, finish, hardware, saved_steps, started, train_arguments
from tests.servers import wait_until

OFTEN = {"cluster.checkpoint_seconds": 0}
METHODS = ["mr", "trus"]


@pytest.fixture(scope="module")
def uninterrupted(phantom_tables, tmp_path_factory):
    @cache
    def run(method):
        folder = tmp_path_factory.mktemp("uninterrupted")
        finish(train_arguments(method, phantom_tables[method], folder / "run"), folder / "log")
        return folder / "run"

    return run


def progress(run):
    return sum(saved_steps(run).values())


def until(job, condition):
    wait_until(lambda: condition() or job.poll() is not None, "the run to get that far")


def test_sigterm_a_kill_and_a_truncated_checkpoint_change_nothing(phantom_tables, uninterrupted, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    arguments = train_arguments("mr", phantom_tables["mr"], run)
    with started(arguments, log) as job:
        until(job, lambda: hardware(run))
        family = job.children(recursive=True)
        job.terminate()
        assert job.wait(120) == 128 + signal.SIGTERM, log.read_text()
        wait_until(lambda: not alive(family), "every process to end", within_s=30)
    at_sigterm = progress(run)
    assert at_sigterm > 0 and not (run / "summary.json").exists()
    with started([*arguments, "--set=cluster.checkpoint_seconds=0"], log) as job:
        until(job, lambda: progress(run) > at_sigterm)
    os.truncate(max(run.glob("checkpoints/*/[0-9]*")), 1000)
    finish(arguments, log)
    assert_same_results(run, uninterrupted("mr"))
    client = MlflowClient(f"sqlite:///{run}/mlflow/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("prostaray").experiment_id])
    assert sorted((one.info.run_name, one.info.status) for one in runs) == [
        (name, "FINISHED") for name in ("fold 0", "fold 1", "train mr")
    ]


@pytest.mark.drill
@pytest.mark.parametrize("method", METHODS)
def test_ten_kills_at_random_moments_change_nothing(method, phantom_tables, uninterrupted, tmp_path):
    run, log, expected = tmp_path / "run", tmp_path / "log", uninterrupted(method)
    arguments, final = train_arguments(method, phantom_tables[method], run, **OFTEN), saved_steps(expected)
    rng, finished_by = np.random.default_rng(int(os.environ.get("PROSTARAY_DRILL_SEED", "0"))), {}
    # Two while starting, six while training, two while scoring.
    for share in [0, 0, *np.sort(rng.uniform(0, 0.95, 6)), 1, 1]:
        before = saved_steps(run)
        with started(arguments, log) as job:
            until(job, lambda share=share: progress(run) >= share * sum(final.values()))
            if share == 1:
                opened = (run / "config.json").stat().st_mtime_ns
                until(
                    job,
                    lambda opened=opened, before=before: (
                        before != final or (run / "config.json").stat().st_mtime_ns > opened
                    ),
                )
            time.sleep(rng.uniform(0, {0: 8, 1: 1}.get(share, 0.2)))
            assert job.poll() is None, log.read_text()
        assert all(saved_steps(run)[plan] >= steps for plan, steps in before.items())
        finished_by = {
            plan: hardware(run).get(plan) for plan, steps in saved_steps(run).items() if steps == final[plan]
        } | finished_by
    finish(arguments, log)
    assert_same_results(run, expected)
    assert finished_by == {plan: hardware(run).get(plan) for plan in final}


@pytest.mark.drill
@pytest.mark.parametrize("method", METHODS)
def test_killed_actors_and_ctrl_c_change_nothing(method, phantom_tables, uninterrupted, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    arguments = train_arguments(method, phantom_tables[method], run, **OFTEN)
    with started(arguments, log) as job:
        until(job, lambda: "fold0" in hardware(run))
        first = hardware(run)["fold0"]["process"]
        affinity = [child for child in job.children(recursive=True) if "Affinity" in " ".join(child.cmdline())]
        assert len(affinity) == (method == "trus")
        for victim in (psutil.Process(int(first)), *affinity):
            victim.kill()
        until(job, lambda: hardware(run)["fold0"]["process"] != first)
        family = job.children(recursive=True)
        os.killpg(job.pid, signal.SIGINT)  # as a terminal does
        assert job.wait(120) == 128 + signal.SIGINT, log.read_text()
        wait_until(lambda: not alive(family), "every process to end", within_s=30)
    finish(arguments, log)
    assert_same_results(run, uninterrupted(method))


@pytest.mark.drill
@pytest.mark.skipif(not shutil.which("mount") or os.geteuid() != 0, reason="mounts a small disk")
def test_a_full_disk_is_a_clear_error_and_the_run_goes_on_once_there_is_room(phantom_tables, uninterrupted, tmp_path):
    disk, log = tmp_path / "disk", tmp_path / "log"
    disk.mkdir()
    arguments = train_arguments("mr", phantom_tables["mr"], disk / "run", **OFTEN)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", disk], check=True)
    try:
        with started(arguments, log) as job:
            assert job.wait(600) == 1
        assert "No space left on device" in log.read_text() and "Traceback" not in log.read_text()
        subprocess.run(["mount", "-o", "remount,size=100m", disk], check=True)
        finish(arguments, log)
        assert_same_results(disk / "run", uninterrupted("mr"))
    finally:
        subprocess.run(["umount", disk], check=True)
