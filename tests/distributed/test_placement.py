import pytest

from prostaray.distributed.capacity import Capacity
from prostaray.distributed.placement import Placement, place
from prostaray.errors import InputError
from prostaray.runs.config import ClusterSettings


@pytest.mark.parametrize(
    ("cpus", "gpus", "settings", "expected"),
    [
        (2, 0, {}, Placement(cpus=0, gpus=0, extract_gpus=0, threads=1, at_once=5)),
        (5, 0, {}, Placement(0, 0, 0, 1, 5)),
        (32, 0, {}, Placement(4, 0, 0, 4, 5)),
        (32, 8, {"use_gpus": False}, Placement(4, 0, 0, 4, 5)),
        (32, 8, {}, Placement(0, 1, 0, 1, 5)),
        (32, 2, {}, Placement(0, 0.333, 0, 1, 5)),
        (32, 1, {"extract_gpu_share": 0.25}, Placement(0, 0.15, 0.05, 1, 5)),
        (32, 5, {"workers_per_fold": 2}, Placement(0, 1, 0, 1, 2)),
    ],
)
def test_folds_take_a_gpu_each_or_share_or_queue_and_leave_ray_data_a_cpu(cpus, gpus, settings, expected):
    assert place(5, ClusterSettings(**settings), Capacity(cpus, gpus, cpus)) == expected


@pytest.mark.parametrize(
    ("cpus", "gpus", "settings", "message"),
    [
        (8, 0, {"use_gpus": True}, "has or can start 0"),
        (8, 2, {"workers_per_fold": 4}, "needs 4 GPU"),
        (0, 1, {}, "no CPU"),
        (8, 0, {"extract_gpu_share": 0.1}, "needs a GPU"),
    ],
)
def test_a_request_that_can_never_be_met_is_an_error(cpus, gpus, settings, message):
    with pytest.raises(InputError, match=message):
        place(5, ClusterSettings(**settings), Capacity(cpus, gpus, cpus))
