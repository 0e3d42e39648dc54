import os
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest
import ray
import torch
from scipy import sparse

from prostaray.distributed.affinity import affinity_actor
from prostaray.distributed.cluster import own_cluster
from prostaray.distributed.datasets import SharedList, stream
from prostaray.distributed.folds import train_folds
from prostaray.distributed.gpus import SIMULATED
from prostaray.distributed.mapping import map_items
from prostaray.errors import InputError
from prostaray.geometry.sampling import CPU
from prostaray.library_settings import environment
from prostaray.models.mr.segmenter import stages
from prostaray.models.mr.settings import preset
from prostaray.models.trus.sampling import sampling_probabilities
from prostaray.runs.checkpoints import Checkpoints
from prostaray.runs.config import ClusterSettings
from prostaray.storage.location import Location
from prostaray.training.loop import TrainingContext, train
from prostaray.training.plan import BatchSchedule
from tests.clusters import alive
from tests.distributed.plans import frozen_plan, partly_labelled_plan, small_plan
from tests.trained import STRUCTURED, mr_examples, structured_examples, trus_examples

ON_CPU = ClusterSettings(use_gpus=False, checkpoint_seconds=0)


def sampled_by(affinities, plan):
    return replace(plan, sampler=partial(sampling_probabilities, affinities, uniform_share=0.2))


class SeenEnough(Exception):
    pass


@pytest.fixture(scope="module")
def examples():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as a fold's actor here, so that sums round alike
    with environment({SIMULATED: "1"}), own_cluster(num_cpus=2, num_gpus=5):
        yield SharedList.of(trus_examples(), 16)
    torch.set_num_threads(threads)


@pytest.fixture
def checkpoints(tmp_path):
    return Checkpoints(Location.parse(tmp_path))


def test_five_folds_are_alive_at_once_on_five_devices(examples, checkpoints):
    """The folds would never end by themselves, so all five can report only if they run side by side."""
    where = {}

    def on_update(update):
        if update.where:
            where[update.plan] = update.where
        if len(where) == 5:
            assert len(alive([psutil.Process(int(one["process"])) for one in where.values()])) == 5
            raise SeenEnough

    endless = [small_plan(f"fold{fold}", steps=10**5, epochs=2500) for fold in range(5)]
    with pytest.raises(SeenEnough):
        train_folds(endless, examples, checkpoints, ClusterSettings(), on_update)
    assert sorted(one["gpus"] for one in where.values()) == ["0", "1", "2", "3", "4"]


@pytest.mark.parametrize("gpu_share", [0, 0.5])
def test_ray_data_streams_the_same_subvolumes_in_the_same_order_as_a_plain_loop(examples, gpu_share):
    order = BatchSchedule(stages(preset("tiny"))[2], (0,), range(7, 130), np.arange(8))
    streamed = stream(order, SharedList.of(mr_examples(), 3), gpu_share)
    for ours, expected in zip(streamed, order.batches(mr_examples(), CPU), strict=True):
        torch.testing.assert_close(ours, expected, rtol=0, atol=0)


def test_killing_the_fold_and_the_affinity_actor_changes_nothing(examples, checkpoints):
    plan, processes = small_plan("fold0", steps=240, epochs=3), []
    affinities = sparse.random_array((72, 72), density=0.1, rng=0, format="csr")
    with affinity_actor(affinities, 0.2) as sampler:
        affinity_process = ray.get(sampler.args[0].__ray_call__.remote(lambda _: os.getpid()))

        def on_update(update):
            if update.where and not processes:
                os.kill(int(update.where["process"]), signal.SIGKILL)
                os.kill(affinity_process, signal.SIGKILL)
            if update.where:
                processes.append((update.where["process"], update.steps_done))

        (state,) = train_folds([replace(plan, sampler=sampler)], examples, checkpoints, ON_CPU, on_update)
    assert len({process for process, _ in processes}) == 2
    assert sorted({steps for _, steps in processes}) == [steps for _, steps in processes]  # none was done twice
    expected = train(sampled_by(affinities, plan), TrainingContext(trus_examples(), CPU))
    torch.testing.assert_close(state.weights, expected.weights, rtol=0, atol=0)


def test_two_ray_train_workers_match_one_with_normalisation_frozen(examples, checkpoints):
    plan, affinities = (
        frozen_plan(),
        sparse.random_array((72, 72), density=0.1, rng=0, format="csr"),
    )
    with affinity_actor(affinities, 0.2) as sampler:
        (state,) = train_folds(
            [replace(plan, sampler=sampler)], examples, checkpoints, replace(ON_CPU, workers_per_fold=2), lambda _: None
        )
    expected = train(sampled_by(affinities, plan), TrainingContext(trus_examples(), CPU))
    uniform = train(plan, TrainingContext(trus_examples(), CPU))
    np.testing.assert_allclose(state.curves["cnn loss"], expected.curves["cnn loss"], rtol=1e-3)
    assert not np.allclose(uniform.curves["cnn loss"], expected.curves["cnn loss"], rtol=1e-3)


def test_two_workers_match_one_where_a_share_has_no_labelled_case(examples, checkpoints):
    plan, own = partly_labelled_plan(STRUCTURED), structured_examples()
    settings = replace(ON_CPU, workers_per_fold=2)
    (state,) = train_folds([plan], SharedList.of(own, 16), checkpoints, settings, lambda _: None)
    expected = train(plan, TrainingContext(own, CPU))
    assert expected.weights["gland.structures.weight"].any()
    torch.testing.assert_close(state.weights, expected.weights, rtol=1e-3, atol=1e-5)


@pytest.mark.drill
def test_killing_a_ray_train_worker_changes_nothing(examples, tmp_path):
    plan, settings, processes = small_plan("fold0", steps=120, epochs=3), replace(ON_CPU, workers_per_fold=2), set()

    def kill_the_first(update):
        if update.where and not processes:
            os.kill(int(update.where["process"]), signal.SIGKILL)
        if update.where:
            processes.add(update.where["process"])

    (expected,), (state,) = (
        train_folds([plan], examples, Checkpoints(Location.parse(tmp_path / name)), settings, on_update)
        for name, on_update in (("expected", lambda _: None), ("killed", kill_the_first))
    )
    assert len(processes) == 2
    torch.testing.assert_close(state.weights, expected.weights, rtol=0, atol=0)


def test_cases_are_mapped_in_order_by_tasks_that_see_no_gpu(examples):
    found = map_items(lambda number: (number, os.environ.get("CUDA_VISIBLE_DEVICES")), range(70))
    assert list(found) == [(number, "") for number in range(70)]


def test_a_batch_that_workers_cannot_share_evenly_is_refused(examples, checkpoints):
    with pytest.raises(InputError, match="batch of 4 cannot be split evenly over 3"):
        train_folds([small_plan("fold0")], examples, checkpoints, replace(ON_CPU, workers_per_fold=3), lambda _: None)
