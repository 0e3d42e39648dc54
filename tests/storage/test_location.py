import os
import sys
from types import SimpleNamespace

import pytest
from pyarrow import fs

from prostaray.data import names
from prostaray.errors import InputError
from prostaray.storage import location
from prostaray.storage.location import Location, last_part

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="is about Windows' own paths")


@pytest.mark.parametrize(
    "address", ["abfs://scans@account.dfs.core.windows.net/a", "abfss://account.blob.core.windows.net/scans/a"]
)
def test_an_azure_address_reaches_its_container(address, tmp_path, monkeypatch):
    """pyarrow parses the address, and a local folder stands in for the account."""
    account, parse = fs.SubTreeFileSystem(tmp_path.as_posix(), fs.LocalFileSystem()), fs.FileSystem.from_uri
    if not hasattr(fs, "AzureFileSystem"):
        pytest.skip("this build of pyarrow has no Azure")
    monkeypatch.setattr(fs, "FileSystem", SimpleNamespace(from_uri=lambda uri: (account, parse(uri)[1])))
    monkeypatch.setattr(location, "_file_system", location._file_system.__wrapped__)
    (tmp_path / "scans/a/b").mkdir(parents=True)
    folder = Location.parse(address)
    (folder / "b/c.txt").write_text("held")
    assert (tmp_path / "scans/a/b/c.txt").read_text() == "held"
    assert folder.files() == [folder / "b/c.txt"] and folder.children() == [folder / "b"]
    assert str(folder.files()[0]) == f"{address}/b/c.txt" and folder.files()[0].read_bytes() == b"held"
    (folder / "b").delete()
    assert not (folder / "b").exists()


def test_credentials_in_an_address_are_refused_without_being_shown():
    with pytest.raises(InputError, match="environment") as refusal:
        Location.parse("s3://key:hunter2@bucket/scans")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("path", ["/a/b c.nii", r"C:\a\b c.nii", r"\\server\share\b c.nii", "s3://a/b c.nii"])
def test_a_files_name_is_found_in_a_path_of_any_system(path):
    assert last_part(path) == "b c.nii"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("P1:a?", "P1%3Aa%3F"), ("NUL", "NU%4C"), ("com1.x", "com%31.x"), ("a.", "a%2E"), ("Conrad ü", "Conrad ü")],
)
def test_names_that_windows_cannot_use_are_escaped(name, expected, monkeypatch):
    monkeypatch.setattr(names, "IS_WINDOWS", True)
    assert names.as_file_name(name) == names.as_file_name(expected) == expected


@on_windows
@pytest.mark.parametrize("root", ["C:\\", "\\\\server\\share\\"])
def test_drives_and_shares_are_roots(root):
    file = Location.parse(root + "a b\\ü.nii")
    assert (file.name, str(file.parent), str(file.parent.parent.parent)) == ("ü.nii", root + "a b", root)
    assert file == Location.parse(root) / "a b/ü.nii" == file.parent / "x\\..\\ü.nii"
    assert file.parent / "D:\\x" == Location.parse("file:///D:/x")
    assert names.common_folder([file, Location.parse("D:\\x\\y.nii")]).parent.name in ("", "share")


@on_windows
def test_a_file_that_another_program_holds_is_left_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(location, "WAITS_S", (0.01,))
    (file := Location.parse(tmp_path / "results.csv")).write_text("old")
    with open(file.path), pytest.raises(InputError, match="close it in other programs"):
        file.write_text("new")
    assert file.read_bytes() == b"old" and os.listdir(tmp_path) == ["results.csv"]
