"""Small models of phantoms, made without Ray. Seeds from 100 up are left for testing them."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from prostaray.data.phantoms import mr_phantom, trus_phantom
from prostaray.geometry.sampling import CPU
from prostaray.models.mr import segmenter
from prostaray.models.mr.examples import prepare
from prostaray.models.mr.published import design as published
from prostaray.models.mr.settings import preset
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.settings import Schedule
from prostaray.models.specification import Structure
from prostaray.models.trus import settings as trus_settings
from prostaray.models.trus.slices import examples_of
from prostaray.runs.model_files import Model, compact, load_model
from prostaray.storage.location import Location
from prostaray.training.loop import TrainingContext, train
from prostaray.training.plan import Plan


@cache
def mr_examples():
    return [prepare(*mr_phantom(seed)) for seed in range(8)]


STRUCTURED = replace(
    MrSpecification(),
    structures=tuple(map(Structure, ("pz", "tz", "lesion", "sv"), ("divides", "divides", "inside", "beyond"))),
    channels=("T2", "adc"),
    channel_numbers=(0, 1),
)


def structured_phantom(seed):
    """With zones, and a lesion and a lobe behind the gland that only the second channel shows."""
    scan, mask = mr_phantom(seed)
    gland, rng = mask.voxels, np.random.default_rng(seed)
    points = np.moveaxis(np.indices(gland.shape), 0, -1) * mask.grid.spacing_mm
    centre, back = points[gland].mean(0), points[gland][:, 1].max()
    behind = points[..., 1] > centre[1] + 4
    lesion = gland & (np.linalg.norm(points - centre - rng.uniform(-7, 7, 3), axis=-1) < 8)
    lobe = ~gland & (np.linalg.norm(points - [centre[0], back + 8, centre[2]], axis=-1) < 11)
    adc = (1200 - 700 * lesion + 700 * lobe + rng.normal(0, 80, gland.shape)).astype(np.float32)
    layers = {"pz": gland & behind, "tz": gland & ~behind, "lesion": lesion, "sv": lobe}
    return replace(scan, layers={"adc": adc}), replace(mask, layers=layers)


@cache
def structured_examples():
    """Only the first has labels beside the gland's."""
    phantoms = map(structured_phantom, range(6))
    return [prepare(scan, replace(mask, layers={}) if index else mask) for index, (scan, mask) in enumerate(phantoms)]


@cache
def mr_model(design, detector="adaptive"):
    settings = replace(preset("tiny"), design=design)
    settings = replace(settings, published=replace(settings.published, detector=detector))
    examples = mr_examples()
    state = train(Plan("fold0", segmenter.stages(settings), np.arange(len(examples))), TrainingContext(examples, CPU))
    templates = published.templates(examples) if design == "published" else {}
    return Model(settings, MrSpecification(), [compact(templates | state.weights)])


def trus_tiny():
    settings = trus_settings.preset("tiny")
    return replace(settings, network=replace(settings.network, pixel_mm=1.2, schedule=Schedule(200, 8)))


@cache
def trus_examples():
    return [one for seed in range(8) for one in examples_of(*trus_phantom(seed), 9 * seed, seed, trus_tiny())]


@cache
def trus_model():
    """Two folds of `trus_tiny`, trained on `trus_examples`."""
    return load_model(Location.parse(Path(__file__).parent / "stored/trus-1"))
