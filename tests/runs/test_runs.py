import errno
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

from prostaray.errors import InputError
from prostaray.runs.cache import Array, ResultCache
from prostaray.runs.checkpoints import Checkpoints
from prostaray.runs.run_folder import RunFolder
from prostaray.storage.location import Location
from prostaray.storage.locks import locked


@pytest.fixture
def checkpoints(tmp_path):
    saved = Checkpoints(Location.parse(tmp_path))
    for step in (20, 40, 60):
        saved.save("fold0", step, f"state at {step}".encode())
    return saved


def test_two_checkpoints_are_kept_and_a_truncated_one_gives_way_to_the_one_before(checkpoints, tmp_path):
    older, newer = sorted((tmp_path / "fold0").iterdir())
    assert checkpoints.latest("fold0") == b"state at 60"
    newer.write_bytes(b"state at")
    assert checkpoints.latest("fold0") == b"state at 40"
    older.write_bytes(b"")
    assert checkpoints.latest("fold0") is None


def test_a_full_disk_is_named_and_loses_no_checkpoint(checkpoints, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"fold0.*No space left on device. Free some space"):
        checkpoints.save("fold0", 80, b"state at 80")
    assert checkpoints.latest("fold0") == b"state at 60"
    assert len(list((tmp_path / "fold0").iterdir())) == 2


def test_a_cache_gives_back_arrays_and_nan_exactly_and_passes_over_a_damaged_entry(tmp_path):
    kind, array = tuple[Array, float], np.array([[0.1, np.nan]], np.float32)
    ResultCache(Location.parse(tmp_path), kind).put("a/b", (array, math.nan))
    found, number = ResultCache(Location.parse(tmp_path), kind).get("a/b")
    np.testing.assert_array_equal(found, array, strict=True)
    assert math.isnan(number)
    os.truncate(next(tmp_path.iterdir()), 20)
    assert ResultCache(Location.parse(tmp_path), kind).get("a/b") is None


def test_one_job_holds_a_run_at_a_time(tmp_path):
    folder = Location.parse(tmp_path / "run")
    with locked(folder), pytest.raises(InputError, match="Another job is writing"), locked(folder):
        pass
    with locked(folder):
        assert RunFolder(folder).read_record() is None


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("scan.nii.gz", "", "is not a run"),
        ("config.json", '{"learning_rate": 1}', "is not a run"),
        ("config.json", '{"format_ver', "is damaged"),
        ("config.json", json.dumps({"format_version": 3}), "format version 3.*Upgrade"),
    ],
)
def test_a_folder_that_is_no_run_of_ours_is_refused(tmp_path, name, content, message):
    Path(tmp_path, name).write_text(content)
    with pytest.raises(InputError, match=message):
        RunFolder(Location.parse(tmp_path)).read_record()
