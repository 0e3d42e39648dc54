"""Identifiers are planted wherever they can be, and looked for in everything that the commands write or print."""

import io
import json
import re
from pathlib import Path

import pydicom
import pytest
from pyarrow import parquet
from pydicom.datadict import DicomDictionary

from prostaray.cli.main import run
from prostaray.data.formats.tables import write_csv
from prostaray.data.phantoms import mr_phantom
from tests.clusters import train_arguments
from tests.data.dicom_files import edit, write_series, write_structure_set
from tests.data.images import at
from tests.servers import mlflow_server

# What says how to read the file, and the series' description, which `check` and `segment` show to choose by.
STRUCTURAL = ("SeriesDescription",)
PLANTED = {
    "PN": "Secretson^Sam",
    "DA": "19470506",
    "DT": "19470506",
    **dict.fromkeys(["LO", "SH", "LT", "ST"], "Secretson"),
}
FIELDS = {
    keyword: PLANTED[kind]
    for tag, (kind, _, _, _, keyword) in DicomDictionary.items()
    if kind in PLANTED
    and keyword
    and keyword not in STRUCTURAL
    and tag >> 16 in (0x08, 0x10, 0x12, 0x18, 0x20, 0x32, 0x38, 0x40)
}


@pytest.fixture
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = []
    for index in range(6):
        (image, mask), folder = mr_phantom(index, 2.5), Path(f"data/c{index}")
        files = write_series(image, folder / "t2")
        files.append(write_structure_set({"CTV": mask}, folder / "t2", folder / "rs.dcm"))
        for file in files:
            edit(file, **FIELDS | {"PatientID": f"8675309{index // 2}"})
        rows.append(
            {"case": f"c{index}", "image": f"c{index}/t2", "mask": f"c{index}/rs.dcm", "structure": "CTV"}
            | {"subject": f"8675309{index // 2}", "MRN": f"8675309{index}", "Birth date": "1947-05-06" * (index > 0)}
            | {"Name": f"Secretson {min(index, 4)}", "Notes": "Secretson" * (index % 2)}
        )
    write_csv(rows, at("data/cases.csv"))
    write_csv([{key: row[key] for key in row if key != "subject"} for row in rows], at("data/by-mrn.csv"))


def leaks(*folders):
    found = []
    for file in (file for folder in folders for file in Path(folder).rglob("*") if file.is_file()):
        content = file.read_bytes()
        if file.suffix == ".parquet":
            content = str(parquet.read_table(io.BytesIO(content)).to_pylist()).encode()
        # Eight digits can also be the end of a number's decimals.
        if re.search(rb"Secretson|(?<![\d.])(8675309\d\b|1947-?05-?06)", content):
            found.append(str(file))
    return sorted(found)


@pytest.mark.usefixtures("cohort")
def test_no_identifier_reaches_a_report_a_summary_a_log_or_mlflow(tmp_path, capfd, monkeypatch):
    assert run(["check", "data/cases.csv"]) == 0
    assert run(train_arguments("mr", "data/cases.csv", "run")) == 0
    assert run(["segment", "data/cases.csv", "--model=run", "--out=masks"]) == 0
    assert run(["segment", "data/c0", "--model=run", "--out=rs.dcm", "--format=rtstruct"]) == 0
    assert run(["evaluate", "masks", "data/by-mrn.csv", "--out=scores"]) == 0
    assert run(["compare", "run", "scores", "--out=comparison"]) == 0
    (tmp_path / "server").mkdir()
    with mlflow_server(tmp_path / "server") as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        assert run(train_arguments("mr", "data/cases.csv", "run", send_pictures=True)) == 0
    assert list((tmp_path / "server").rglob("metrics.csv"))
    at("log/all.txt").write_text("".join(capfd.readouterr()))

    # The `subject` column stays in the run's own tables, where users join by it.
    own_tables = ["run/config.json", "run/metrics.csv", "run/metrics.parquet"]
    assert leaks("run", "scores", "comparison", "server", "log") == own_tables
    # The table's columns go to results.csv, and to the records that it is rebuilt from.
    assert leaks("masks") == [*sorted(map(str, Path("masks/.prostaray/results").glob("*/*.json"))), "masks/results.csv"]
    assert json.loads(Path("run/summary.json").read_text())["groups"]["cross-validation"]["subjects"] == 3
    assert pydicom.dcmread("rs.dcm").StructureSetROISequence[0].ROIName == "CTV"
    assert "rs.dcm, &#39;CTV&#39;" in Path("run/report.html").read_text()
