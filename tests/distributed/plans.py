"""Plans that take seconds. They are a module of their own so that Ray's workers can import them."""

from dataclasses import replace

import numpy as np

from prostaray.models.mr.cascade.gland import GlandStage
from prostaray.models.settings import Schedule
from prostaray.models.trus.cnn import CnnStage, fold_stage
from prostaray.models.trus.settings import Network
from prostaray.training.plan import Plan

NETWORK = Network(32, 1.2, widths=(8,) * 5)


def small_plan(name, steps=40, epochs=1):
    stage = fold_stage(replace(NETWORK, schedule=Schedule(steps, 4, "adam"), epochs=epochs))
    return Plan(name, (stage,), np.arange(9, 72), np.arange(9), precision="float32")


class FrozenStatistics(CnnStage):
    def loss(self, network, batch, average):
        return super().loss(network.eval(), batch, average)


class FrozenGlandStage(GlandStage):
    def loss(self, network, batch, average):
        return super().loss(network.eval(), batch, average)


def partly_labelled_plan(specification):
    stage = FrozenGlandStage(Schedule(40, 2, "sgd", 0.01), (8,) * 4, (8, 16, 16), specification)
    return Plan("fold0", (stage,), np.arange(6), precision="float32")


def frozen_plan():
    return replace(small_plan("fold0"), stages=(FrozenStatistics(NETWORK, Schedule(80, 4, "sgd", 0.01), 20),))
