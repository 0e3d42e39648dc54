"""torch's meta device holds no values and mixes with no other, so it shows a stray CPU tensor or a host round trip."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from prostaray.geometry.sampling import CPU
from prostaray.models.mr import segmenter, settings
from prostaray.models.stage import on_device
from prostaray.models.trus import affinity
from prostaray.models.trus.cnn import fold_stage
from prostaray.training.loop import train_step
from prostaray.training.optimiser import Optimiser
from prostaray.training.plan import BatchSchedule, Plan
from prostaray.training.process_group import ProcessGroup
from prostaray.training.resident import resident
from tests.trained import STRUCTURED, mr_examples, structured_examples, trus_examples, trus_tiny

META, TINY = torch.device("meta"), settings.preset("tiny")
PUBLISHED = segmenter.stages(replace(TINY, design="published"))[0]
DETAILED = replace(TINY, cascade=replace(TINY.cascade, detail=replace(TINY.cascade.detail, encoder="any")))
MR = [*segmenter.stages(DETAILED), PUBLISHED, replace(PUBLISHED, detector="designed")]
TRUS = [fold_stage(trus_tiny().network), *affinity.stages(trus_tiny().affinity, 72)]


@pytest.mark.parametrize("stage", MR + TRUS, ids=lambda stage: stage.name)
def test_sampling_and_the_training_step_stay_on_the_device(stage):
    plan = Plan("fold0", (stage,), np.arange(8), precision="float32")
    examples = mr_examples() if stage in MR else trus_examples()
    examples = resident(examples, range(8), META, 1e9) if stage.is_dense else examples
    batch = BatchSchedule(stage, (0,), range(1), plan.training).batch(examples, 0, META)
    network = on_device(stage.network(), META)
    loss = train_step(stage, network, Optimiser(network, stage.schedule, {}), batch, 0, plan, ProcessGroup())
    assert {column.device for column in batch.values()} == {loss.device} == {META}


@pytest.mark.parametrize("stage", [*segmenter.stages(DETAILED, STRUCTURED), TRUS[0]], ids=lambda stage: stage.name)
def test_a_row_is_the_same_in_any_batch_and_from_resident_scans(stage):
    examples = trus_examples() if stage is TRUS[0] else structured_examples()
    order = BatchSchedule(replace(stage, schedule=replace(stage.schedule, batch=6)), (0,), range(1), np.arange(3))
    whole = order.batch(resident(examples, range(3), CPU, 1e9), 0, CPU)
    alone = [replace(order, rank=rank, workers=6).batch(examples, 0, CPU) for rank in range(6)]
    for name, column in whole.items():
        gaps = (column.float() - torch.cat([one[name] for one in alone]).float()).abs()
        assert gaps.mean() < 1e-3, name


def test_scans_that_do_not_fit_are_not_made_resident():
    assert resident(mr_examples(), range(8), META, 1e6) is None
