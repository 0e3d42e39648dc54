"""Further structures and channels, from a table to new masks."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import prostaray
from prostaray.cli.main import run
from prostaray.data.phantoms import trus_phantom
from prostaray.distributed.cluster import own_cluster
from prostaray.geometry.image import Image
from prostaray.geometry.metrics import dice
from tests.clusters import train_arguments
from tests.data.images import saved
from tests.trained import structured_phantom


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with own_cluster():
        yield


def write_table(folder, cases, unlabelled=()):
    lines = []
    for index, (scan, mask) in enumerate(cases):
        cells = {}
        for column, image in {"image": scan, "mask": mask}.items():
            arrays = {column: image.voxels} | {f"{column}.{name}": own for name, own in image.layers.items()}
            for name, voxels in arrays.items():
                cells[name] = saved(Image(voxels, image.grid), folder / f"{index}-{name}.nii.gz").name
        lines.append(",".join("" if index in unlabelled and "z" in name else cell for name, cell in cells.items()))
    (folder / "cases.csv").write_text("\n".join([",".join(cells), *lines]))
    return folder / "cases.csv"


def test_fine_tuning_adds_structures_and_the_channel_that_alone_shows_some(stored_model, tmp_path):
    table = write_table(tmp_path, map(structured_phantom, range(8)), unlabelled=range(4))
    command = train_arguments("mr", table, tmp_path / "run", **{"mr.cascade.gland.steps": 250})
    assert run([*command, "--from", str(stored_model)]) == 0
    structures = json.loads((tmp_path / "run/summary.json").read_text())["groups"]["cross-validation"]["structures"]
    assert {name: own["cases"] for name, own in structures.items()} == {"pz": 4, "tz": 4, "lesion": 8, "sv": 8}
    scan, truth = structured_phantom(100)
    saved(replace(scan, layers={}), tmp_path / "new_0000.nii.gz")
    saved(Image(scan.layers["adc"], scan.grid), tmp_path / "new_0001.nii.gz")
    mask = prostaray.load(tmp_path / "run").analyse(tmp_path / "new_0000.nii.gz").mask
    assert np.array_equal(mask.layers["pz"] ^ mask.layers["tz"], mask.voxels)
    assert all(dice(mask.layers[name], own) > 0.6 for name, own in truth.layers.items())

    glands = [(scan, replace(mask, layers={})) for scan, mask in map(structured_phantom, range(10, 14))]
    command = train_arguments("mr", write_table(tmp_path / "more", glands), tmp_path / "again")
    assert run([*command, "--from", str(tmp_path / "run")]) == 0
    summary = json.loads((tmp_path / "again/summary.json").read_text())
    assert not summary["groups"]["cross-validation"]["structures"] and "lesion, sv, pz, tz" in summary["notes"][0]
    kept = prostaray.load(tmp_path / "again").analyse(tmp_path / "new_0000.nii.gz").mask
    assert all(dice(kept.layers[name], own) > 0.7 for name, own in mask.layers.items())


def test_ultrasound_learns_a_urethra_in_the_same_network(tmp_path):
    def with_urethra(seed):
        scan, mask = trus_phantom(seed)
        urethra = np.zeros_like(mask.voxels)
        _, row, column = ndimage.center_of_mass(mask.voxels)
        urethra[:, np.hypot(*(np.indices(mask.grid.shape[1:]).T - (row, column)).T) < 5] = True
        urethra &= mask.voxels
        return replace(scan, voxels=scan.voxels + 150 * urethra.astype("f4")), replace(
            mask, layers={"urethra": urethra}
        )

    table = write_table(tmp_path, map(with_urethra, range(8)))
    assert run(train_arguments("trus", table, tmp_path / "run", **{"trus.network.schedule.steps": 250})) == 0
    urethra = json.loads((tmp_path / "run/summary.json").read_text())["groups"]["test"]["structures"]["urethra"]
    assert urethra["regions"]["whole"]["dsc"]["mean"] > 0.6
