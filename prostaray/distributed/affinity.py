"""The one actor that holds the matrix of similarities between images, and samples by it for all folds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import ray
from ray import cloudpickle
from scipy import sparse

from prostaray.distributed.cluster import beside_driver
from prostaray.models.trus.sampling import sampling_probabilities
from prostaray.training.plan import Sampler


# It keeps nothing of any fold, so Ray can build it anew from its arguments and repeat a call.
@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
class AffinityActor:
    """Holds the matrix of similarities between images."""

    def __init__(self, reference: bytes, uniform_share: float) -> None:
        self.affinities, self.uniform_share = ray.get(cloudpickle.loads(reference)), uniform_share

    def probabilities(self, validation: np.ndarray, errors: np.ndarray, training: np.ndarray) -> np.ndarray:
        """The chance of drawing each training image, from the validation images' errors."""
        return sampling_probabilities(self.affinities, validation, errors, training, self.uniform_share)


def _ask(actor: Any, *arguments: np.ndarray) -> np.ndarray:
    return ray.get(actor.probabilities.remote(*arguments))


@contextmanager
def affinity_actor(affinities: sparse.csr_array, uniform_share: float) -> Iterator[Sampler]:
    """Starts the actor, and gives a sampler that asks it."""
    # Ray may free a large constructor argument before a restart. A reference that was pickled stays alive.
    reference = cloudpickle.dumps(ray.put(affinities))
    actor = AffinityActor.options(scheduling_strategy=beside_driver()).remote(reference, uniform_share)  # type: ignore[attr-defined]
    try:
        yield partial(_ask, actor)
    finally:
        ray.kill(actor)
