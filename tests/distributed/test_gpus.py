"""A GPU that Ray counts and torch cannot use, as on a Mac or with an old NVIDIA card."""

import pytest
import torch

import prostaray
from prostaray.distributed.capacity import Capacity, capacity
from prostaray.distributed.cluster import own_cluster
from prostaray.distributed.datasets import SharedList
from prostaray.distributed.folds import train_folds
from prostaray.distributed.placement import place
from prostaray.errors import InputError
from prostaray.runs.checkpoints import Checkpoints
from prostaray.runs.config import ClusterSettings
from prostaray.storage.location import Location
from tests.distributed.plans import small_plan
from tests.trained import trus_examples

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the simulated GPU would be a real one")


class Chosen(Exception):
    pass


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with own_cluster(num_cpus=16, num_gpus=1):
        yield


def test_the_default_is_the_cpu_preset_on_all_cores(phantom_tables, tmp_path, monkeypatch, capsys):
    def stop(_, settings, __):
        raise Chosen(settings)

    monkeypatch.setattr("prostaray.jobs.train.job.read_cohort", stop)
    with pytest.raises(Chosen) as chosen:
        prostaray.train("mr", phantom_tables["mr"], tmp_path / "run")
    settings = chosen.value.args[0]
    assert settings.model == settings.method.preset("cpu")
    assert "Training on the CPU, since torch cannot use the GPU" in capsys.readouterr().err
    assert place(5, settings.cluster, capacity(settings.cluster)) == place(5, settings.cluster, Capacity(16, 0, 16))


def test_insisting_on_it_is_refused():
    settings = ClusterSettings(use_gpus=True)
    with pytest.raises(InputError, match=r"torch cannot use the GPU: .*NVIDIA.*use_gpus=false"):
        place(5, settings, capacity(settings))


def test_a_fold_that_is_given_it_names_the_cure(tmp_path, monkeypatch):
    monkeypatch.setattr("prostaray.distributed.gpus.problem_on", lambda _: None)  # as of a worker that starts later
    examples, checkpoints = SharedList.of(trus_examples(), 16), Checkpoints(Location.parse(tmp_path))
    with pytest.raises(InputError, match=r"was given a GPU .* cannot use it.*use_gpus=false"):
        train_folds([small_plan("fold0")], examples, checkpoints, ClusterSettings(), lambda _: None)


def test_a_stated_capacity_stands_for_a_cluster_that_may_grow(monkeypatch):
    stated = ClusterSettings(cpus=40, gpus=3)
    assert capacity(stated) == Capacity(16, 0, 16)
    monkeypatch.setattr("prostaray.distributed.capacity.OWN_LABEL", "another")
    assert (capacity(stated), capacity(stated, autoscaled=False)) == (Capacity(40, 3, 16), Capacity(16, 0, 16))
