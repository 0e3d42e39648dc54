"""A PACS export, from its folders to a table that joins."""

import io
import shutil
from collections import Counter
from pathlib import Path

import pytest
from pyarrow import fs
from pydicom import uid

import prostaray
from prostaray.cli.main import run
from prostaray.data.cohorts.datasets import read_cases
from prostaray.data.formats.tables import read_csv, write_csv
from prostaray.geometry.image import Image
from prostaray.runs.results.lookup import all_records
from tests.data.dicom_files import PRIVATE, write_series
from tests.data.images import at, listing, saved, scan_and_mask

SCAN, MASK = scan_and_mask()


def write_study(folder, t2=(4,), **attributes):
    """Returns each T2's UID. Its series' number is added to its voxels."""
    shared, uids = {"StudyInstanceUID": uid.generate_uid()} | attributes, {number: uid.generate_uid() for number in t2}
    for number, own in uids.items():
        write_series(
            Image(SCAN.voxels + number, SCAN.grid),
            Path(folder, f"s{number}"),
            SeriesNumber=number,
            SeriesInstanceUID=own,
            **shared,
        )
    write_series(SCAN, Path(folder, "adc"), SeriesNumber=7, SeriesDescription="adc", **shared)
    return uids


def table(folder="out"):
    return {row["case"]: row for row in read_csv(at(f"{folder}/results.csv"))}


def all_but_the_table(folder):
    return b"".join(
        file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and file.name != "results.csv"
    )


def test_every_column_of_the_input_table_is_kept_as_it_was_typed(segment):
    saved(SCAN, Path("a.nii.gz"))
    Path("cases.csv").write_text(
        'Case;Subject;image;PSA (ng/ml);status;Note\n007;P1;a.nii.gz;4,5;alive;"=1+1"\n008;P2;none.nii.gz;9;;NA\n'
    )
    status, results, _ = segment("cases.csv --out out")
    wanted = {
        "Subject": "P1",
        "image": "a.nii.gz",
        "PSA (ng/ml)": "4,5",
        "input_status": "alive",
        "Note": "=1+1",
        "status": "done",
    }
    assert status == 1 and table()["007"].items() >= wanted.items() and table()["008"]["Note"] == "NA"
    assert "alive" not in Path("out/overview.html").read_text() + str(results)
    Path("cases.csv").write_text(Path("cases.csv").read_text().replace("4,5", "5,5"))
    segment("cases.csv --out out")
    assert (table()["007"]["PSA (ng/ml)"], table()["007"]["status"]) == ("5,5", "skipped")


def test_identifiers_reach_the_table_alone_and_only_if_asked(segment):
    uids = write_study("pacs/X1", AccessionNumber="00ACC1", PatientID="MRN1")
    write_study("pacs/X2", (4, 9), AccessionNumber="00ACC2", PatientID="MRN2")
    secrets = ["00ACC1", "MRN1", PRIVATE["StudyDate"], uids[4]]
    segment("pacs --out out")
    assert not any(secret in Path("out/results.csv").read_text() for secret in secrets)
    said = str(segment("pacs --out out --identifiers"))
    assert [
        table()["X1"][column] for column in ("accession_number", "patient_id", "study_date", "series_uid")
    ] == secrets
    assert (table()["X2"]["accession_number"], table()["X2"]["status"]) == ("00ACC2", "failed")
    assert not any(secret in said or secret.encode() in all_but_the_table("out") for secret in secrets)
    segment("pacs --out out")
    assert table()["X1"]["accession_number"] == "00ACC1"
    assert segment("pacs/X1 --out a.nii.gz --identifiers")[0] == 1


def test_a_repeated_t2_is_refused_with_its_candidates_and_settled_by_last_or_all(segment):
    write_study("pacs/one")
    uids = write_study("pacs/two", (11, 3))
    error = segment("pacs --out out")[1][1]["error"]
    assert [part.endswith("[candidate]") for part in error.split(". ")[0].split("; ")] == [True, False, True]
    assert error.index("series 3 ") < error.index("series 7 ") < error.index("series 11 ") and "--series last" in error
    assert segment("pacs --out last --series LAST")[0] == 0 and table("last")["two"]["series"].startswith("series 11 ")
    assert segment("pacs --out out --series all --identifiers")[0] == 0
    assert {case: row["series_uid"] for case, row in table().items() if case != "one"} == {
        "two_series3": uids[3],
        "two_series11": uids[11],
    }
    assert [result["status"] for result in segment("pacs --out out --series all")[1]] == ["skipped"] * 3


@pytest.mark.parametrize(
    ("path", "patient", "name"),
    [
        ("ProstateX-0000/07-07-2011", "ProstateX-0000", "ProstateX-0000_07-07-2011"),
        ("ProstateX-0000/07-07-2011-MR prostaat-05711", "anonymous", "ProstateX-0000_07-07-2011-MR prostaat-05711"),
        ("P7/first visit", "p7", "P7_first visit"),
        ("P7/20110707/DICOM", "x", "P7_20110707_DICOM"),
        ("A1B2/C3D4", "x", "C3D4"),
    ],
)
def test_a_study_has_one_name_whichever_folder_above_it_is_given(segment, path, patient, name):
    write_study(study := Path("data/site", path), PatientID=patient)
    for index, given in enumerate([study] * study.name[0].isdecimal() + list(study.parents)[:-1]):
        assert [result.case for result in prostaray.segment(given, f"out{index}")] == [name], given


def test_studies_that_would_share_a_name_keep_their_paths(segment):
    for folder in ("data/north/p1", "data/south/p1", "data/south/p2"):
        write_study(folder)
    assert sorted(case.name for case in read_cases("data")) == ["north_p1", "p2", "south_p1"]


def test_an_output_folder_keeps_the_names_that_it_has(segment, monkeypatch):
    write_study("data/P7/07-07-2011")
    with monkeypatch.context() as patch:
        patch.setattr("prostaray.data.cohorts.studies.study_name", lambda *_: "07-07-2011")
        segment("data/P7 --out out")
    for given in ("data/P7", "data"):
        assert [(result["case"], result["status"]) for result in segment(f"{given} --out out")[1]] == [
            ("07-07-2011", "skipped")
        ]
    assert listing(Path("out")) == ["07-07-2011.nii.gz", "results.csv"]


def test_a_second_run_opens_no_scan_but_notices_one_that_was_replaced(segment, monkeypatch):
    monkeypatch.setattr("prostaray.jobs.segment.finding.FEW_FILES", 1)
    for name in ("a", "b"):
        write_study(f"pacs/{name}", AccessionNumber="00ACC1")
    segment("pacs --out out --identifiers")
    assert b"00ACC1" not in all_but_the_table("out")
    with monkeypatch.context() as patch:
        patch.setattr("prostaray.data.formats.dicom.files._parsed", None)
        assert [result["status"] for result in segment("pacs --out out --identifiers")[1]] == ["skipped"] * 2
    saved(SCAN, Path("in/a.nii"))
    segment("in --out loose")
    saved(Image(SCAN.voxels + 1, SCAN.grid), Path("other.nii"))
    shutil.copystat("in/a.nii", "other.nii")
    shutil.copy2("other.nii", "in/a.nii")
    assert segment("in --out loose")[1][0]["status"] == "done"
    write_study("pacs/c")
    assert Counter(result["status"] for result in segment("pacs --out out")[1]) == {"skipped": 2, "done": 1}
    assert len(all_records(at("out"))) == 3


def test_of_remote_dicom_only_headers_and_the_chosen_series_are_fetched_and_that_once(segment, monkeypatch):
    big, study, fetched = scan_and_mask(shape=(6, 300, 300))[0], uid.generate_uid(), Counter()
    for folder, description in {"t2": "t2_tse_tra", "adc": "adc"}.items():
        write_series(big, Path("bucket/a", folder), SeriesDescription=description, StudyInstanceUID=study)

    class Counted(io.FileIO):
        def readinto(self, buffer):
            fetched[Path(self.name).parent.name] += (count := super().readinto(buffer))
            return count

        def read(self):
            fetched[Path(self.name).parent.name] += len(content := super().read())
            return content

    class Store(fs.SubTreeFileSystem):
        open_input_file = open_input_stream = staticmethod(lambda path, compression=None: Counted(path))

    monkeypatch.setattr(
        "prostaray.storage.location._file_system",
        lambda _, bucket, __: (Store(Path.cwd().as_posix(), fs.LocalFileSystem()), bucket),
    )
    Path("cases.csv").write_text("case,image\nb,store://bucket/a\n")
    for given in ("store://bucket", "cases.csv"):
        fetched.clear()
        assert segment(f"{given} --out out-{len(given)} --format nifti,rtstruct,seg")[0] == 0
        size = 6 * 300 * 300 * 2
        assert size < fetched["t2"] < 1.1 * size and fetched["adc"] < 0.1 * size


def test_check_vets_a_cohort_without_masks_and_writes_a_table_to_edit(segment, capsys):
    write_study("pacs/one", PatientID="MRN1")
    write_study("pacs/two", (3, 11), PatientID="MRN1")
    assert run(["check", "pacs", "--out", "cases.csv"]) == 1
    assert "1 error" in capsys.readouterr().out and run(["check", "pacs", "--out", "cases.csv"]) == 1
    one, two = read_csv(at("cases.csv"))
    assert (one["image"], one["series"], two["series"], two["subject"]) == ("pacs/one", "4", "", "one")
    assert "series 3" in two["candidates"] and "MRN1" not in Path("cases.csv").read_text()
    write_csv([one, two | {"series": "3"}], at("cases.csv"))
    assert run(["check", "cases.csv"]) == run(["check", "pacs", "--series", "last"]) == 0
    capsys.readouterr()
    assert segment("cases.csv --out out")[0] == 0 and table()["two"]["series"].startswith("series 3 ")


def test_checks_table_tells_apart_studies_that_share_one_folder(segment):
    for number in (1, 2):
        write_series(Image(SCAN.voxels + number, SCAN.grid), Path("flat"), SeriesNumber=number)
    assert not prostaray.check("flat", out="cases.csv").errors
    assert sorted(result["series"][:8] for result in segment("cases.csv --out out")[1]) == ["series 1", "series 2"]
