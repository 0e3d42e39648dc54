"""torch's meta device holds no values and mixes with no other, so it shows a stray CPU tensor or a host round trip."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from prostaray.models.mr import segmenter, settings
from prostaray.models.stage import on_device
from prostaray.models.trus import affinity
from prostaray.models.trus.cnn import fold_stage
from prostaray.training.loop import train_step
from prostaray.training.optimiser import Optimiser
from prostaray.training.plan import BatchSchedule, Plan
from prostaray.training.process_group import ProcessGroup
from tests.trained import mr_examples, trus_examples, trus_tiny

META, TINY = torch.device("meta"), settings.preset("tiny")
PUBLISHED = segmenter.stages(replace(TINY, design="published"))[0]
MR = [*segmenter.stages(TINY), PUBLISHED, replace(PUBLISHED, detector="designed")]
TRUS = [fold_stage(trus_tiny().network), *affinity.stages(trus_tiny().affinity, 72)]


@pytest.mark.parametrize("stage", MR + TRUS, ids=lambda stage: stage.name)
def test_sampling_and_the_training_step_stay_on_the_device(stage):
    plan = Plan("fold0", (stage,), np.arange(8), precision="float32")
    batch = BatchSchedule(stage, (0,), range(1), plan.training).batch(
        mr_examples() if stage in MR else trus_examples(), 0, META
    )
    network = on_device(stage.network(), META)
    loss = train_step(stage, network, Optimiser(network, stage.schedule, {}), batch, 0, plan, ProcessGroup())
    assert {column.device for column in batch.values()} == {loss.device} == {META}
