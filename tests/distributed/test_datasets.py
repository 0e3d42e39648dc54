from copy import deepcopy

import numpy as np
import pytest
import torch

from prostaray.distributed.cluster import own_cluster
from prostaray.distributed.datasets import SharedList, stream
from prostaray.geometry.sampling import CPU
from prostaray.models.mr.segmenter import stages
from prostaray.models.mr.settings import preset
from prostaray.training.plan import BatchSchedule
from tests.trained import mr_examples


@pytest.mark.drill
def test_examples_that_overflow_the_object_store_give_the_same_batches():
    examples, store_bytes = list(mr_examples()) * 16, 80 << 20
    assert sum(example.fine.values.nbytes for example in examples) > store_bytes
    order = BatchSchedule(stages(preset("tiny"))[1], (0,), range(200), np.arange(len(examples)))
    with own_cluster(object_store_memory=store_bytes):
        streamed = stream(order, SharedList.of(map(deepcopy, examples), 16))
        for ours, expected in zip(streamed, order.batches(examples, CPU), strict=True):
            torch.testing.assert_close(ours, expected)
