"""Edits of a folder of results: what follows from them, and that nothing is lost."""

import html
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import trimesh

import prostaray
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.tables import read_csv, write_csv
from prostaray.data.names import as_file_name
from prostaray.data.options import ReadOptions
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.jobs.cases import valid_cases
from prostaray.jobs.review import history
from prostaray.jobs.review.cases import Outdated
from prostaray.jobs.review.results import Results
from prostaray.models.specification import Structure
from prostaray.storage.location import Location
from tests.data.dicom_files import write_series
from tests.data.images import affine_of, at, case_of, save_with_nibabel, saved, scan_and_mask

SCAN, GLAND = scan_and_mask(shape=(10, 40, 48))
BEHIND = np.indices(GLAND.grid.shape)[1] > 24
EDGE = int(np.flatnonzero(GLAND.voxels[4, 22])[-1])
SMALLER = GLAND.voxels & (np.indices(GLAND.grid.shape)[0] > 2)


class Reviewer:
    """One tab on one case."""

    def __init__(self, name="a", folder="out", scans=None):
        self.results = Results(at(folder), scans and at(scans))
        (self.key,) = [entry.key for entry in self.results.worklist() if entry.name == name]
        self.shown = self.results.shown(self.key)

    @property
    def masks(self):
        return {name: mask.voxels for name, mask in self.shown.masks.items()}

    def _did(self, function, *arguments, write=True):
        self.shown = function(self.key, self.shown.entry.version, *arguments)
        assert not write or self.results.write_files(self.key) == []
        return self.masks["gland"]

    def click(self, index=(4, 22, EDGE + 3.4), **options):
        return self._did(self.results.click, GLAND.grid.to_patient(np.array(index)).tolist(), **options)

    def paint(self, structure, *indices, erase=False):
        stroke = GLAND.grid.to_patient(np.array(indices)).tolist(), GLAND.grid.axes[:, 0].tolist(), 2.2
        return self._did(self.results.paint, structure, *stroke, erase)

    def do(self, function, **values):
        return self._did(self.results.change, partial(function, **values))

    def decide(self, decision, note=""):
        return self.do(history.decide, decision=decision, note=note)


def row(name="a"):
    return next(own for own in read_csv(at("out/results.csv")) if own["case"] == name)


def on_disk(file="out/a.nii.gz"):
    return sitk.GetArrayFromImage(sitk.ReadImage(file))


def edit_in_slicer(voxels=SMALLER, file="out/a.nii.gz"):
    return save_with_nibabel(voxels.astype(np.uint8), affine_of(GLAND.grid), Path(file)).read_bytes()


@pytest.fixture(autouse=True)
def scans(model):
    for seed, name in enumerate("abc"):
        saved(Image(SCAN.voxels + seed, SCAN.grid), Path(f"in/{name}.nii.gz"))


@pytest.fixture
def zoned(model, monkeypatch):
    structures = Structure("pz", "divides", ("tz",)), Structure("tz", "divides", ("pz",)), Structure("cyst", "inside")
    model.specification, plain = replace(model.specification, structures=structures), model.segmenter._one
    layers = {"pz": GLAND.voxels & BEHIND, "tz": GLAND.voxels & ~BEHIND, "cyst": GLAND.voxels & False}
    monkeypatch.setattr(model.segmenter, "_one", lambda *a: replace(plain(*a), mask=replace(GLAND, layers=layers)))


def test_every_format_and_the_table_follow_and_the_models_own_comes_back(segment):
    write_series(SCAN, Path("a"))
    segment("a --out out --format nifti,stl,rtstruct,seg")
    original, tab = Path("out/a.nii.gz").read_bytes(), Reviewer()
    corrected = tab.click()
    assert corrected[4, 22, EDGE + 3] and np.array_equal(on_disk(), corrected)
    for file in ("out/a.rtstruct.dcm", "out/a.seg.dcm"):
        assert np.array_equal(read_mask(case_of("a", file), SCAN.grid).voxels, corrected)
    assert pydicom.dcmread("out/a.rtstruct.dcm").StructureSetROISequence[0].ROIGenerationAlgorithm == "SEMIAUTOMATIC"
    assert pydicom.dcmread("out/a.seg.dcm").SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"
    assert trimesh.load("out/a.stl").volume / 1000 == pytest.approx(corrected.sum() * 0.012, rel=0.05)
    assert (row()["review"], float(row()["volume_ml"])) == ("corrected", pytest.approx(corrected.sum() * 0.012))

    tab.do(history.restore_models)
    assert Path("out/a.nii.gz").read_bytes() == original and row()["review"] == "pending"
    assert pydicom.dcmread("out/a.seg.dcm").SegmentSequence[0].SegmentAlgorithmType == "AUTOMATIC"
    assert np.array_equal(tab.do(history.step, direction=-1), corrected)


def test_undo_and_redo_outlast_the_server_and_a_new_edit_ends_the_redo(segment):
    segment("in --out out")
    tab = Reviewer()
    states = [GLAND.voxels, tab.click(), tab.paint("gland", (4, 2, 2)), tab.click((4, 8.4, 19))]
    assert states[3][4, 22, EDGE + 3] and not states[3][4, 22, EDGE + 5] and states[3][4, 2, 2]
    tab = Reviewer()
    for expected in states[2::-1]:
        assert np.array_equal(tab.do(history.step, direction=-1), expected) and np.array_equal(on_disk(), expected)
    assert not tab.shown.details["can_undo"] and np.array_equal(tab.do(history.step, direction=1), states[1])
    tab.paint("gland", (4, 22, 19), erase=True)
    assert not tab.shown.details["can_redo"] and len(list(Path("out/.prostaray/results/a").glob("edit-*"))) == 2


def test_a_second_click_on_the_same_spot_overrules_the_first(segment):
    segment("in --out out")
    tab = Reviewer()
    tab.click((4, 22, EDGE + 6.4))
    assert np.flatnonzero(tab.click((4, 22, EDGE + 2.4))[4, 22])[-1] == EDGE + 2 and len(tab.shown.clicks_mm) == 1


def test_a_stroke_is_round_in_millimetres_and_stays_in_its_slice(segment):
    segment("in --out out")
    added = Reviewer().paint("gland", (9, 3, 5), (9, 3, 15)) & ~GLAND.voxels
    assert added.sum() == added[9, 2:5, 5:16].sum() + 2 == 35 and added[9, 3, 4] and added[9, 3, 16]


@pytest.mark.usefixtures("zoned")
def test_zones_tile_the_gland_whatever_is_edited(segment):
    segment("in --out out --write pz,tz")
    tab = Reviewer()
    for edit, check in [
        (tab.click, lambda masks: masks["tz"][4, 22, EDGE + 3]),
        (lambda: tab.paint("pz", (4, 18, 19)), lambda masks: masks["pz"][4, 18, 19]),
        (lambda: tab.paint("pz", (4, 30, 19), (4, 38, 19)), lambda masks: masks["gland"][4, 38, 19]),
        (lambda: tab.paint("pz", (4, 28, 19), erase=True), lambda masks: masks["tz"][4, 28, 19]),
        (lambda: tab.paint("cyst", (4, 21, 15)), lambda masks: masks["cyst"][4, 21, 15]),
        (lambda: tab.paint("gland", (4, 21, 15), erase=True), lambda masks: not masks["cyst"].any()),
    ]:
        edit()
        masks = tab.masks
        assert check(masks) and np.array_equal(masks["pz"].astype(int) + masks["tz"], masks["gland"])
        assert np.array_equal(on_disk(), masks["pz"] + 2 * masks["tz"])
        assert float(row()["cyst_volume_ml"]) == pytest.approx(masks["cyst"].sum() * 0.012)


def test_a_second_tab_cannot_change_what_it_has_not_seen(segment):
    segment("in --out out")
    first, second = Reviewer(), Reviewer()
    corrected = first.click()
    for change in (lambda: second.paint("gland", (4, 2, 2)), lambda: second.decide("accepted")):
        with pytest.raises(Outdated):
            change()
    assert np.array_equal(on_disk(), corrected)


def test_an_edit_in_another_program_is_shown_built_on_and_kept(segment):
    segment("in --out out --format nifti,nrrd")
    tab = Reviewer()
    clicked, theirs = tab.click(), edit_in_slicer()
    with pytest.raises(Outdated):
        tab.click((4, 8.4, 19))
    tab = Reviewer()
    tab.results.catch_up()
    assert np.array_equal(on_disk("out/a.nrrd"), SMALLER) and Path("out/a.nii.gz").read_bytes() == theirs
    painted = tab.paint("gland", (4, 2, 2))
    assert (painted & ~SMALLER).sum() == 5 and np.array_equal(on_disk(), painted)
    assert Path(tab.shown.details["notes"][0].split()[-1], "a.nii.gz").read_bytes() == theirs
    assert np.array_equal(tab.do(history.step, direction=-1), SMALLER)
    assert np.array_equal(tab.do(history.step, direction=-1), clicked)


def test_an_edit_that_another_program_saves_before_the_files_follow_stays(segment):
    segment("in --out out")
    tab = Reviewer()
    tab.click(write=False)
    theirs = edit_in_slicer()
    tab.results.write_files(tab.key)
    assert Path("out/a.nii.gz").read_bytes() == theirs and np.array_equal(Reviewer().masks["gland"], SMALLER)


@pytest.mark.parametrize("then", ["review", "segment"])
@pytest.mark.parametrize("writes_before_the_kill", range(7))
def test_a_kill_at_any_write_keeps_the_last_answered_edit(segment, model, monkeypatch, writes_before_the_kill, then):
    segment("in --out out")
    tab, left, take = Reviewer(), list(range(writes_before_the_kill)), Location._take
    first = tab.click()
    with monkeypatch.context() as patch:
        patch.setattr(Location, "_take", lambda *arguments: (left.pop(), take(*arguments)))
        with pytest.raises(IndexError):
            tab.paint("gland", (4, 2, 2))
    assert (tab.masks["gland"].sum() > first.sum()) == (writes_before_the_kill >= 2)
    model.fingerprint = "another"
    Results(at("out")).catch_up() if then == "review" else segment("in --out out")
    assert np.array_equal(on_disk(), tab.masks["gland"])
    assert (row()["review"], float(row()["volume_ml"])) == ("corrected", pytest.approx(on_disk().sum() * 0.012))


def test_a_new_model_replaces_only_what_is_pending(segment, model):
    saved(Image(SCAN.voxels + 3, SCAN.grid), Path("in/d.nii.gz"))
    segment("in --out out")
    corrected = Reviewer("a").click()
    Reviewer("b").decide("accepted")
    Reviewer("c").decide("rejected", "=a hip implant")
    model.fingerprint, model.segmenter.level = "another", 900
    assert segment("in --out out --format nifti,mha")[0] == 0
    assert [row(name)["review"] for name in "abcd"] == ["corrected", "accepted", "rejected", "pending"]
    assert row("c")["review_note"] == "=a hip implant" and ",'=a hip" in Path("out/results.csv").read_text()
    for name, expected in {"a": corrected, "b": GLAND.voxels, "c": GLAND.voxels, "d": SCAN.voxels + 3 > 900}.items():
        assert np.array_equal(on_disk(f"out/{name}.nii.gz"), expected)
        assert np.array_equal(on_disk(f"out/{name}.mha"), expected)


def test_a_decision_is_about_the_masks_that_were_seen(segment):
    segment("in --out out")
    Reviewer().decide("rejected", "too small")
    edit_in_slicer()
    Results(at("out")).catch_up()
    assert (row()["review"], row()["review_note"]) == ("corrected", "")
    assert "corrected" in Path("out/overview.html").read_text()


def test_moved_scans_are_found_only_if_they_are_the_same(segment, tmp_path):
    segment("in --out out")
    shutil.copytree("out", "both/out")
    shutil.move("in", "both/in")
    assert Reviewer(folder="both/out").masks["gland"].any()
    with pytest.raises(InputError, match="--scans FOLDER"):
        Reviewer()
    with pytest.raises(InputError, match="none of the scans"):
        Reviewer(scans="out/.prostaray")
    saved(Image(SCAN.voxels + 9, SCAN.grid), Path("others/a.nii.gz"))
    with pytest.raises(InputError, match="not the scan that was segmented"):
        Reviewer(scans="others")
    Reviewer(scans="both").decide("accepted")
    assert [case.image for case in valid_cases(at("out"), ReadOptions())] == [at("both/in/a.nii.gz")]


def test_a_renamed_dicom_folder_is_found(segment):
    write_series(SCAN, Path("a/t2"))
    write_series(
        SCAN, Path("a/adc"), SeriesDescription="adc", StudyInstanceUID=pydicom.dcmread("a/t2/IM4_0000").StudyInstanceUID
    )
    segment("a --out out")
    shutil.move("a", "renamed")
    assert np.array_equal(Reviewer(scans="renamed").masks["gland"], GLAND.voxels)


def test_an_output_folder_of_format_1_can_be_reviewed():
    shutil.unpack_archive(Path(__file__).parents[2] / "stored/format-1.tar.xz", filter="data")
    original, tab = on_disk("masks/mr1.nii.gz"), Reviewer("mr1", "masks", "data")
    point_mm = tab.shown.masks["gland"].grid.to_patient(np.argwhere(original)[0] - [0, 2.3, 0])
    assert tab._did(tab.results.click, point_mm.tolist()).sum() == on_disk("masks/mr1.nii.gz").sum() > original.sum()
    tab.do(history.restore_models)
    assert np.array_equal(on_disk("masks/mr1.nii.gz"), original)


@pytest.mark.usefixtures("zoned")
def test_a_reviewed_folder_is_a_data_set_of_its_accepted_and_corrected_cases(segment):
    for seed, name in enumerate("de", 3):
        saved(Image(SCAN.voxels + seed, SCAN.grid), Path(f"in/{name}.nii.gz"))
    segment("in --out out")
    with pytest.raises(InputError, match="5 pending"):
        prostaray.check("out")
    corrected = Reviewer("a").click(write=False)
    Reviewer("b").decide("accepted")
    Reviewer("c").decide("rejected", "an artefact")
    edit_in_slicer(file="out/d.nii.gz")
    rows = read_csv(at("out/results.csv"))
    write_csv([own | {"Patient ID": "7" if own["case"] in "ad" else "8"} for own in rows], at("out/results.csv"))
    cases = valid_cases(at("out"), ReadOptions())
    assert [(case.name, case.subject, case.mask_by) for case in cases] == [
        ("a", "a", "corrected"),
        ("b", "b", "model"),
        ("d", "a", "corrected"),
    ]
    masks = [read_mask(case, SCAN.grid) for case in cases]
    assert np.array_equal([mask.voxels for mask in masks], [corrected, GLAND.voxels, SMALLER])
    assert not masks[0].layers and not prostaray.check("out").errors

    Reviewer("a").paint("pz", (4, 18, 19))
    cases = valid_cases(at("out"), ReadOptions())
    assert [case.unscored_structures for case in cases] == [(), ("pz", "tz"), ("pz", "tz")]
    assert read_mask(cases[0], SCAN.grid).layers["pz"][4, 18, 19]
    saved(Image(SCAN.voxels + 9, SCAN.grid), Path("in/b.nii.gz"))
    assert "not the scan that was reviewed" in prostaray.check("out").errors[0]


def test_the_models_own_masks_stay_out_of_a_headline_also_as_copies(segment):
    segment("in --out out")
    shutil.copytree("out", "predicted")
    corrected = Reviewer("a").click()
    Reviewer("b").decide("accepted")
    shutil.copytree("out", "copies", ignore=shutil.ignore_patterns(".prostaray"))
    for references in ("out", "copies"):
        summary = prostaray.evaluate("predicted", references, f"scores-{references}")
        expected = 2 * (corrected & GLAND.voxels).sum() / (corrected.sum() + GLAND.voxels.sum())
        assert summary.headline["dsc"] == pytest.approx(expected) and summary.groups["all"].cases == 1
        assert (summary.reference_by_model, summary.reference_corrected) == (["b", "c"], ["a"])
        by = {own["case"]: own["reference_by"] for own in read_csv(at(f"scores-{references}/metrics.csv"))}
        assert by == {"a": "corrected", "b": "model", "c": "model"}
    assert prostaray.evaluate("predicted/b.nii.gz", "out/b.nii.gz", "own").headline["dsc"] is None


def test_the_overview_shows_each_case_and_replaces_no_page_of_the_users(segment):
    Path("in/b.nii.gz").rename(f"in/{(name := as_file_name('<b>&'))}.nii.gz")
    segment("in --out out")
    page = Path("out/overview.html").read_text("utf-8")
    assert page.count("data:image/jpeg") == 9 and html.escape(name) in page and "<b>&" not in page
    Path("out/overview.html").write_text("mine")
    assert "left alone" in segment("in --out out")[2] and Path("out/overview.html").read_text() == "mine"
