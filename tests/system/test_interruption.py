"""Whole runs, killed. `make test` takes one sample; `make drill` does all."""

import os
import shutil
import signal
import subprocess
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.clusters import (
    alive,
    assert_same_results,
    embedded_store,
    finish,
    hardware,
    mlflow_runs,
    saved_steps,
    started,
    train_arguments,
)
from tests.servers import wait_until

OFTEN = {"cluster.checkpoint_seconds": 0}
METHODS = ["mr", "trus"]
REAL_SETS = {"mr": "promise12", "trus": "camus"}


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


def stop(job, number, log):
    """As a terminal or a scheduler does."""
    family = job.children(recursive=True)
    (os.killpg if number == signal.SIGINT else os.kill)(job.pid, number)
    assert job.wait(120) == 128 + number, log.read_text()
    assert "Run the same command again" in log.read_text() and "Traceback" not in log.read_text()
    wait_until(lambda: not alive(family), "every process to end", within_s=30)


def test_sigterm_a_kill_and_a_truncated_checkpoint_change_nothing(phantom_tables, uninterrupted, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    arguments = train_arguments("mr", phantom_tables["mr"], run)
    with started(arguments, log) as job:
        until(job, lambda: hardware(run))
        stop(job, signal.SIGTERM, log)
    at_sigterm = progress(run)
    assert at_sigterm > 0 and not (run / "summary.json").exists()
    with started([*arguments, "--set=cluster.checkpoint_seconds=0"], log) as job:
        until(job, lambda: progress(run) > at_sigterm)
    os.truncate(max(run.glob("checkpoints/*/[0-9]*")), 1000)
    finish(arguments, log)
    assert_same_results(run, uninterrupted("mr"))
    statuses = {name: one.info.status for name, one in mlflow_runs(embedded_store(run))[1].items()}
    assert statuses == dict.fromkeys(("fold 0", "fold 1", "train mr"), "FINISHED")


def written_masks(run):
    return {file.name: file.stat().st_mtime_ns for file in run.glob("predictions/*.nii.gz")}


def scored(run):
    return len(list(run.glob("checkpoints/results/scores/*.json")))


@pytest.mark.drill
@pytest.mark.parametrize("method", METHODS)
def test_ten_kills_at_random_moments_change_nothing(method, phantom_tables, tmp_path):
    """The whole `tiny` preset, on the real scans where they are at hand."""
    real = os.environ.get("PROSTARAY_TEST_DATA")
    table = Path(real, REAL_SETS[method], "cases.csv") if real else phantom_tables[method]
    run, log, expected = tmp_path / "run", tmp_path / "log", tmp_path / "expected"
    finish(train_arguments(method, table, expected, small=False), log)
    arguments, final = train_arguments(method, table, run, small=False, **OFTEN), saved_steps(expected)
    rng, finished_by = np.random.default_rng(int(os.environ.get("PROSTARAY_DRILL_SEED", "0"))), {}

    def trained(share):
        return progress(run) >= share * sum(final.values())

    # What to wait for, and how long at most after it: twice starting, six times training, then before and in scoring.
    moments = [(lambda: True, 12)] * 2 + [(partial(trained, share), 0.5) for share in np.sort(rng.uniform(0, 0.9, 6))]
    for reached, most_s in [*moments, (partial(trained, 1), 1), (partial(scored, run), 0.5)]:
        before = saved_steps(run)
        with started(arguments, log) as job:
            until(job, reached)
            time.sleep(rng.uniform(0, most_s))
            assert job.poll() is None, log.read_text()
        assert all(saved_steps(run)[plan] >= steps for plan, steps in before.items())
        done = [plan for plan, steps in saved_steps(run).items() if steps == final[plan]]
        finished_by = {plan: hardware(run).get(plan) for plan in done} | finished_by
    masks, kept = written_masks(run), scored(run)
    finish(arguments, log)
    assert_same_results(run, expected)
    assert finished_by == {plan: hardware(run).get(plan) for plan in final}
    assert len(masks.items() & written_masks(run).items()) >= kept
    assert set(mlflow_runs(embedded_store(run))[1]) == set(mlflow_runs(embedded_store(expected))[1])


@pytest.mark.drill
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_outside_training_ends_every_process_and_changes_nothing(
    number, phantom_tables, uninterrupted, tmp_path
):
    arguments = train_arguments("trus", phantom_tables["trus"], tmp_path / "run")
    for index, phase in enumerate(["Reading cases", "Training the folds: done", "Chosen"]):
        with started(arguments, log := tmp_path / f"log{index}") as job:
            until(job, lambda phase=phase, log=log: phase in log.read_text())
            stop(job, number, log)
    finish(arguments, tmp_path / "log")
    assert_same_results(tmp_path / "run", uninterrupted("trus"))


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
        stop(job, signal.SIGINT, log)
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
        assert "No space left on device" in log.read_text()
        assert "Traceback" not in log.read_text() and "will be retried" not in log.read_text()
        subprocess.run(["mount", "-o", "remount,size=100m", disk], check=True)
        finish(arguments, log)
        assert_same_results(disk / "run", uninterrupted("mr"))
    finally:
        subprocess.run(["umount", disk], check=True)
