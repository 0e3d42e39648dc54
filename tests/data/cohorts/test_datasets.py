import json

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import fs, parquet

from prostaray.data.cohorts.checks import inspect_case
from prostaray.data.cohorts.datasets import ReadOptions, find_masks, read_cases
from prostaray.data.formats.tables import read_csv, write_csv
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.models.methods import METHODS
from tests.data.dicom_files import write_series
from tests.data.images import affine_of, at, save_with_nibabel, saved, scan_and_mask

SCAN, MASK = scan_and_mask()
ZONES = (MASK.voxels * (1 + (np.indices(MASK.grid.shape)[1] > 10))).astype(np.uint8)
CLEAN = "case,subject,image,mask,fold,spacing_mm,position,site\n007,01,im/a.png,b.png,1,0.5,-2.5,Zürich\n"


def table(tmp_path, text, **options):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    return read_cases(str(tmp_path / "cases.csv"), ReadOptions(**options))


def test_a_clean_table(tmp_path):
    (case,) = table(tmp_path, CLEAN)
    assert (case.name, case.subject, case.fold, case.site) == ("007", "01", 1, "Zürich")
    assert (case.image, case.spacing_mm, case.position_mm) == (at(tmp_path / "im/a.png"), (0.5,), -2.5)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("im/", "im\\"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("0.5", "0,5").replace("2.5", "2,5"),
        "Our cohort, by image and mask;;\n\n" + CLEAN.replace(",", ";").replace("\n", "\n;;;\n"),
        CLEAN.replace("case,subject,image", "Case,SUBJECT,Image").replace("spacing_mm", "Spacing (mm)"),
        CLEAN.replace(",1,0.5,", ',1.0,"0,5",').replace("\n", ",,\n"),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    assert table(tmp_path, text) == table(tmp_path, CLEAN)


def test_parquet(tmp_path):
    row = dict(zip(*(line.split(",") for line in CLEAN.splitlines()), strict=True))
    typed = row | {"fold": 1.0, "spacing_mm": [0.5], "position": -2.5, "split": None}
    parquet.write_table(pa.Table.from_pylist([typed]), tmp_path / "cases.parquet")
    assert read_cases(str(tmp_path / "cases.parquet")) == table(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("0.2,0.3", (0.2, 0.3)), ("0,2 x 0,3", (0.2, 0.3)), ("1,1,3", (1, 1, 3)), ("1, 2", (1, 2)), ("1,5", (1.5,))],
)
def test_spacings_in_a_table_with_decimal_commas(tmp_path, cell, expected):
    assert table(tmp_path, f"image;spacing_mm\na.png;{cell}\n")[0].spacing_mm == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('image,spacing_mm\na.png,"1,5"\n', "row 2.*one number or two"),
        ("image,spacing_mm\na.png,0,5\n", "more cells than the header"),
        ("image,fold,split\na.png,x,\nb.png,,val\n", "(?s)row 2.*`fold`.*row 3.*`split`"),
        ("image,subject\na.png,\n", "`subject` is empty"),
        ("case,image\n../up,a.png\n", "cannot be a file name"),
        ("case,image\nA,a.png\na,b.png\n", "used twice"),
        ("image,Image\na.png,b.png\n", "more than one column"),
        ('image,note\na.png,"open\nb.png,\n', "quotes"),
        ("scan,label\na.png,b.png\n", "no header row"),
        ("image,mask\n", "holds no cases"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)


def test_a_row_goes_before_an_option_and_names_come_from_files(tmp_path):
    cases = table(tmp_path, "image,spacing_mm\np1/t2.png,0.5\np2/t2.png,\nb_0000.png,\n", spacing_mm=(2,))
    assert [(case.name, case.spacing_mm) for case in cases] == [("p1_t2", (0.5,)), ("p2_t2", (2,)), ("b", (2,))]


def test_promise12(tmp_path):
    for name in ("Case00.mhd", "Case00_segmentation.mhd", "Case01.mhd", "Case02_segmentation.mhd", "._Case00.mha"):
        saved(MASK if "segmentation" in name else SCAN, tmp_path / name)
    whole, unlabelled, orphan = (inspect_case(case, METHODS["mr"]) for case in read_cases(str(tmp_path)))
    assert np.array_equal(whole.mask.voxels, MASK.voxels)
    assert "Case01.mhd has no mask" in unlabelled.facts.errors[0]
    assert "Case02 does not exist" in orphan.facts.errors[0]
    assert find_masks(at(tmp_path))["Case00"].mask.name == "Case00_segmentation.mhd"


def test_files_at_an_address_are_read_like_local_ones(tmp_path, monkeypatch):
    for name in ("Case00.mhd", "Case00_segmentation.nhdr", "Case01_segmentation.nii.gz"):
        saved(MASK if "segmentation" in name else SCAN, tmp_path / "bucket" / name)
    write_series(SCAN, tmp_path / "bucket" / "Case01")
    store = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    monkeypatch.setattr("prostaray.storage.location._file_system", lambda _, bucket, __: (store, bucket))
    facts = [inspect_case(case, METHODS["mr"]).facts for case in read_cases("s3://bucket")]
    assert [(known.image_digest, known.mask_digest) for known in facts] == [(SCAN.digest(), MASK.digest())] * 2


def test_the_decathlon_gives_t2_and_the_whole_gland(tmp_path):
    description = {"modality": {"0": "ADC", "1": "T2"}, "labels": {"0": "background", "1": "PZ", "2": "TZ"}}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    save_with_nibabel(
        np.stack([-SCAN.voxels, SCAN.voxels]), affine_of(SCAN.grid), tmp_path / "imagesTr/prostate_00.nii.gz"
    )
    saved(Image(ZONES, MASK.grid), tmp_path / "labelsTr/prostate_00.nii.gz")
    (case,) = read_cases(str(tmp_path))
    inspection = inspect_case(case, METHODS["mr"])
    assert case.name == "prostate_00"
    assert np.array_equal(inspection.image.voxels, SCAN.voxels)
    assert np.array_equal(inspection.mask.voxels, MASK.voxels)


@pytest.mark.parametrize(
    ("labels", "structure", "expected"),
    [
        ({"peripheral_zone": 1, "TZ": 2}, None, "all"),
        ({"bladder": 1, "CTV": 2}, "ctv", (2,)),
        ({"bladder": 1, "CTV": 2}, None, None),
        ({"prostate": [1, 2], "lesion": 2}, None, "all"),
        ({"prostate": 1, "lesion": 2}, None, None),
    ],
)
def test_nnunet_raw_with_its_splits(tmp_path, labels, structure, expected):
    raw, preprocessed = tmp_path / "nnUNet_raw/Dataset005_P", tmp_path / "nnUNet_preprocessed/Dataset005_P"
    for name in ("a", "b"):
        for file in (f"imagesTr/{name}_0000.nii.gz", f"imagesTr/{name}_0001.nii.gz", f"labelsTr/{name}.nii.gz"):
            at(raw / file).write_text("")
    description = {"channel_names": {"0": "ADC", "1": "T2w"}, "labels": {"background": 0, **labels}}
    at(raw / "dataset.json").write_text(json.dumps(description))
    at(preprocessed / "splits_final.json").write_text(json.dumps([{"val": ["b"]}, {"val": ["a"]}]))
    cases = read_cases(str(raw), ReadOptions(structure=structure))
    assert [(case.image.name, case.mask.name, case.fold, case.labels) for case in cases] == [
        ("a_0001.nii.gz", "a.nii.gz", 1, expected),
        ("b_0001.nii.gz", "b.nii.gz", 0, expected),
    ]


def test_written_names_are_never_formulas_and_read_back(tmp_path):
    names = ["=1+1", "@x", "-2+3", "'=y", "007", "a,b"]
    write_csv([{"case": name, "rvd": -1.5, "hd": float("nan")} for name in names], at(tmp_path / "a.csv"))
    assert (tmp_path / "a.csv").read_text().splitlines()[1:4] == ["'=1+1,-1.5,", "'@x,-1.5,", "'-2+3,-1.5,"]
    assert [row["case"] for row in read_csv(at(tmp_path / "a.csv"))] == names


def test_an_excel_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Cohort")
    for row in (
        ["Our cohort"],
        [],
        CLEAN.splitlines()[0].split(","),
        [7, "01", "im/a.png", "b.png", 1, 0.5, -2.5, "Zürich"],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "cases.xlsx")
    assert read_cases(str(tmp_path)) == table(tmp_path, CLEAN)
    book.copy_worksheet(sheet)
    book.save(tmp_path / "cases.xlsx")
    with pytest.raises(InputError, match="on the sheets Cohort and Cohort Copy"):
        read_cases(str(tmp_path / "cases.xlsx"))


@pytest.mark.parametrize(
    "heading", ["Patient ID", "PatientID", "patient", "Subject-ID", "MRN", "Pat. No.", "Patient name"]
)
def test_the_usual_headings_keep_a_patients_visits_together_without_naming_him(tmp_path, heading):
    cases = table(tmp_path, f"image,{heading}\nb.png,x17\nc.png,y\na.png,X17\nd.png,\ne.png,NA\n")
    assert [case.subject for case in cases] == ["a", "c", "a", "d", "e"]


def test_without_such_a_column_the_dicom_header_does(tmp_path):
    for name, patient in {"a": "7", "b": "8", "c": "7"}.items():
        write_series(SCAN, tmp_path / name, PatientID=patient)
    assert [case.subject for case in table(tmp_path, "image\na\nb\nc\n")] == ["a", "b", "a"]
    assert [case.subject for case in table(tmp_path, "image,subject\na,1\nb,2\nc,3\n")] == ["1", "2", "3"]


@pytest.mark.parametrize("labels", [{"rectum": 1}, {"PZ": 1}, {"prostate": 1, "lesion": 2}])
def test_a_described_label_is_not_taken_for_the_gland(tmp_path, labels):
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, **labels}}))
    saved(SCAN, tmp_path / "imagesTr/a_0000.nii.gz")
    saved(MASK, tmp_path / "labelsTr/a.nii.gz")
    assert "--structure" in inspect_case(*read_cases(str(tmp_path)), METHODS["mr"]).facts.errors[0]
    name = next(iter(labels))
    assert inspect_case(*read_cases(str(tmp_path), ReadOptions(structure=name)), METHODS["mr"]).facts.structures == (
        name,
    )
