from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch

from prostaray.errors import InputError
from prostaray.geometry.sampling import CPU
from prostaray.models.mr import segmenter
from prostaray.models.mr.settings import preset
from prostaray.models.settings import Schedule
from prostaray.models.trus.cnn import fold_stage
from prostaray.training.loop import TrainingContext, train
from prostaray.training.plan import BatchSchedule, Plan
from prostaray.training.state import State
from tests.trained import STRUCTURED, mr_examples, structured_examples, trus_examples, trus_tiny


@dataclass
class Watched(TrainingContext):
    """Notes what is drawn, and can stop at every report."""

    stop: bool = False
    drawn: list = field(default_factory=list)

    def batches(self, order):
        self.drawn.append(np.concatenate([order.chosen(step) for step in order.steps]))
        return super().batches(order)

    def report(self, state):
        return self.stop


def favouring_the_first(validation, errors, training):
    assert errors.shape == validation.shape and np.isfinite(errors).all()
    weights = np.r_[len(training), np.ones(len(training) - 1)] + errors.mean() / 100
    return weights / weights.sum()


def trus_plan(**changes):
    network = replace(trus_tiny().network, window=32, schedule=Schedule(50, 4), epochs=2)
    return Plan("fold0", (fold_stage(network),), np.arange(9, 45), np.arange(9), sampler=favouring_the_first, **changes)


def mr_plan():
    stages = tuple(replace(stage, schedule=Schedule(22, 1)) for stage in segmenter.stages(preset("tiny")))
    return Plan("fold0", stages, np.arange(6))


def structured_plan():
    stage = replace(segmenter.stages(preset("tiny"), STRUCTURED)[1], schedule=Schedule(80, 1))
    return Plan("fold0", (stage,), np.arange(6))


@pytest.mark.parametrize(
    ("plan", "examples"),
    [(trus_plan(), trus_examples), (mr_plan(), mr_examples), (structured_plan(), structured_examples)],
    ids=["trus", "mr", "structures"],
)
def test_stopping_at_every_report_and_going_on_from_bytes_changes_nothing(plan, examples):
    expected, state, stops = train(plan, Watched(examples(), CPU)), State(), 0
    while plan.steps_done(state) < plan.steps:
        state, stops = State.from_bytes(train(plan, Watched(examples(), CPU, stop=True), state).to_bytes()), stops + 1
    assert stops >= 4
    assert state.curves == expected.curves
    torch.testing.assert_close(state.weights, expected.weights, rtol=0, atol=0)


def test_only_training_images_are_drawn_and_the_second_epoch_follows_the_errors():
    plan, watched = trus_plan(), Watched(trus_examples(), CPU)
    train(plan, watched)
    first, second = watched.drawn
    assert {*first, *second} <= {*plan.training}
    assert np.mean(first == 9) < 0.15 < 0.35 < np.mean(second == 9)


def test_seed_fold_and_step_each_change_the_batch():
    plan = trus_plan()

    def batch(plan, step):
        return BatchSchedule(plan.stages[0], plan.key(plan.stages[0]), range(9), plan.training).batch(
            trus_examples(), step, CPU
        )

    same = batch(plan, 0)["image"]
    assert torch.equal(same, batch(plan, 0)["image"])
    for other in (batch(plan, 1), batch(replace(plan, seed=1), 0), batch(replace(plan, name="fold1"), 0)):
        assert not torch.equal(same, other["image"])


def test_the_workers_shares_make_up_one_workers_batch():
    plan = trus_plan()
    order = BatchSchedule(plan.stages[0], (0,), range(1), plan.training)
    whole = order.batch(trus_examples(), 0, CPU)["image"]
    for rank in range(2):
        assert torch.equal(replace(order, rank=rank, workers=2).batch(trus_examples(), 0, CPU)["image"], whole[rank::2])


def test_divergence_is_an_error_and_never_a_model():
    stage = replace(trus_plan().stages[0], schedule=Schedule(20, 2, "sgd", 1e30))
    with pytest.raises(InputError, match="diverged"):
        train(replace(trus_plan(), stages=(stage,)), TrainingContext(trus_examples(), CPU))
