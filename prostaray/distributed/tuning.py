"""Ray Tune over settings that need no training."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ray import tune
from ray.tune.search.basic_variant import BasicVariantGenerator

from prostaray.library_settings import environment
from prostaray.runs.cache import Array

Values = dict[str, Any]
# Tune's own Ctrl-C handler would return the trials so far as if they were all.
_SWITCHES = {"TUNE_DISABLE_SIGINT_HANDLER": "1", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_AIR_NEW_OUTPUT": "0"}


@dataclass(frozen=True, eq=False)
class Trial:
    """One point of a search, and its scores."""

    values: Values
    scores: Array  # what `score` returned for them


@dataclass
class _Counter(tune.Callback):
    on_trial: Callable[[int], None]
    done: int = 0

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        self.done += 1
        self.on_trial(self.done)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # Tune pickles its callbacks in case a search is restored. Ours never is, and holds a progress bar's lock.
        return tune.Callback, ()


def _trial(values: Values, score: Callable[[Values], np.ndarray]) -> None:
    tune.report({"scores": score(values).tolist()})


def search(
    score: Callable[[Values], np.ndarray],
    space: Mapping[str, Sequence[Any]],
    first: list[Values],
    trials: int,
    seed: int,
    on_trial: Callable[[int], None],
) -> list[Trial]:
    """Tries `first`, then random points of `space`. Returns each distinct point once, in that order."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, environment(_SWITCHES):
        results = tune.Tuner(
            tune.with_parameters(_trial, score=score),
            param_space={
                name: tune.choice([*choices, *{point[name] for point in first} - {*choices}])
                for name, choices in space.items()
            },
            tune_config=tune.TuneConfig(
                search_alg=BasicVariantGenerator(points_to_evaluate=list(first), random_state=seed),
                num_samples=max(trials, len(first)),
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=folder,
                verbose=0,
                callbacks=[_Counter(on_trial)],
                failure_config=tune.FailureConfig(max_failures=3),
            ),
        ).fit()
        if results.errors:
            raise results.errors[0]
        distinct: dict[str, Trial] = {}
        for result in sorted(
            (results[index] for index in range(len(results))), key=lambda r: (r.metrics or {})["trial_id"]
        ):
            assert result.config and result.metrics
            values = {name: result.config[name] for name in space}
            distinct.setdefault(repr(values), Trial(values, np.array(result.metrics["scores"])))
    return list(distinct.values())
