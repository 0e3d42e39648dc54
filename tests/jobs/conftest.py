"""`segment` with a threshold in the place of a trained model."""

import json
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from prostaray.cli.main import run
from prostaray.geometry.image import Image
from prostaray.models.methods import METHODS
from prostaray.models.mr.specification import MrSpecification
from prostaray.models.segmentation import Segmentation, SliceOutcome
from tests.data import images


@dataclass
class Threshold:
    calls: list = field(default_factory=list)
    level: float = images.GLAND_LEVEL

    def segment(self, scans, positions_mm=None, maps=False):
        self.calls.append(positions_mm)
        return [self._one(scan, maps) for scan in scans]

    def _one(self, scan, maps):
        gland = scan.voxels > self.level
        reasons = () if gland.any() else ("no gland",)
        slices = (SliceOutcome(0.9, True, False),) * len(gland)
        return Segmentation(Image(gland, scan.grid), reasons, 0.9, slices, *[gland * 0.75 if maps else None] * 2)


@pytest.fixture
def model(monkeypatch, tmp_path):
    model = SimpleNamespace(segmenter=Threshold(), method=METHODS["mr"], specification=MrSpecification())
    model.fingerprint, model.trained_on, model.device = "a", set(), "cpu"
    monkeypatch.setattr("prostaray.jobs.segment.job.open_model", lambda address: model)
    monkeypatch.setattr("prostaray.jobs.segment.job.map_items", lambda function, items, *_: map(function, items))
    monkeypatch.chdir(tmp_path)
    return model


@pytest.fixture
def segment(capsys, model):
    def call(command):
        status = run(["segment", *command.split(), "--json"])
        captured = capsys.readouterr()
        return status, [json.loads(line) for line in captured.out.splitlines()], captured.err

    return call
