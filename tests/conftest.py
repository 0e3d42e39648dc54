import os
import sys
from pathlib import Path

import pytest

import prostaray.distributed
import prostaray.tracking  # noqa: F401  (these keep Ray and MLflow from calling out, and tests import both directly)
from prostaray.data.phantom_sets import write_phantoms
from prostaray.storage.location import Location
from tests import trained

# Ray's workers unpickle what the tests define.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
os.environ.pop("MLFLOW_TRACKING_URI", None)
if sys.platform == "win32":  # these need Ray
    collect_ignore = ["distributed", "system", "tracking", "jobs/train"]


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("PROSTARAY_TEST_DATA")):
        pytest.skip("set PROSTARAY_TEST_DATA to run on real scans")
    return Path(folder)


@pytest.fixture(scope="session")
def mr_model():
    return trained.mr_model("cascade")


@pytest.fixture(scope="session")
def stored_model(mr_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / "model"
    mr_model.save(Location.parse(folder))
    return folder


@pytest.fixture(scope="session")
def phantom_tables(tmp_path_factory):
    folder = Location.parse(tmp_path_factory.mktemp("phantoms"))
    return {method: Path(write_phantoms(method, folder / method, 8).path) for method in ("mr", "trus")}
