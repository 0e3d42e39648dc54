import os
from pathlib import Path

import pytest

from prostaray.data.storage import Location
from tests import trained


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
