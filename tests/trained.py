"""Small models trained on phantoms in this process, without Ray. Seeds from 100 up are left for testing them."""

from dataclasses import replace
from functools import cache

import numpy as np

from prostaray.data.model_files import Model, compact
from prostaray.data.phantoms import mr_phantom
from prostaray.data.storage import Location
from prostaray.geometry.sampling import CPU
from prostaray.models.mr import published, segmenter
from prostaray.models.mr.examples import prepare
from prostaray.models.mr.settings import preset
from prostaray.training.loop import Surroundings, train
from prostaray.training.plan import Plan

__all__ = ["Location", "mr_examples", "mr_model"]


@cache
def mr_examples():
    return [prepare(*mr_phantom(seed)) for seed in range(8)]


@cache
def mr_model(design, detector="adaptive"):
    settings = replace(preset("tiny"), design=design)
    settings = replace(settings, published=replace(settings.published, detector=detector))
    examples = mr_examples()
    state = train(Plan("fold0", segmenter.stages(settings), np.arange(len(examples))), Surroundings(examples, CPU))
    templates = published.templates(examples) if design == "published" else {}
    return Model(settings, [compact(templates | state.weights)], modalities=frozenset({"MR"}))
