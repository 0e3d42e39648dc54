"""No command loses a result that another left in the folder, and the table agrees with the files."""

import multiprocessing
import os
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pydicom
import pytest
import trimesh

from prostaray.cli.main import run
from prostaray.data.formats.masks import read_mask
from prostaray.data.formats.tables import read_csv, write_csv
from prostaray.geometry.image import Image
from tests.data.dicom_files import write_series
from tests.data.images import affine_of, at, case_of, listing, needs_links, save_with_nibabel, saved, scan_and_mask

SCAN, MASK = scan_and_mask()
SMALLER = Image(MASK.voxels & (np.indices(MASK.grid.shape)[0] > 2), MASK.grid)


def table():
    return {row["case"]: row for row in read_csv(at("out/results.csv"))}


def ml(mask):
    return pytest.approx(mask.voxels.sum() * 0.012, abs=1e-3)


def contents():
    return {name: Path("out", name).read_bytes() for name in listing(Path("out")) if name != "results.csv"}


def test_choosing_a_series_for_one_study_harms_no_other(tmp_path, segment):
    t2, adc = {"SeriesDescription": "t2 tra"}, {"SeriesDescription": "ADC"}
    studies = {"repeat": {4: t2, 10: t2}, "diffusion": {4: t2, 10: adc}, "plain": {4: t2, 5: adc}}
    for study, (name, series) in enumerate(studies.items()):
        for number, own in series.items():
            scan = scan_and_mask(10 * study + number)[0]
            write_series(
                scan, tmp_path / "in" / name / str(number), StudyInstanceUID=f"1.{study}", SeriesNumber=number, **own
            )
    segment("in --out out")
    before, rows = contents(), table()
    status, results, messages = segment("in --out out --series 10")
    assert status == 1 and "is the result of series 4 't2 tra'" in messages and "result of plain stays" in messages
    assert {result["case"]: result["status"] for result in results} == {
        "repeat": "done",
        "diffusion": "failed",
        "plain": "failed",
    }
    assert contents().items() > before.items() and table()["repeat"]["status"] == "done"
    assert [table()[name] for name in ("diffusion", "plain")] == [rows["diffusion"], rows["plain"]]


def test_another_channel_is_another_series(tmp_path, segment):
    save_with_nibabel(np.stack([SCAN.voxels, -SCAN.voxels]), affine_of(SCAN.grid), tmp_path / "a.nii")
    segment("a.nii --out out --channel 0")
    assert "is the result of channel 0" in segment("a.nii --out out --channel 1")[2]
    assert float(table()["a"]["volume_ml"]) == ml(MASK)


def test_a_corrected_mask_is_kept_measured_and_followed_by_the_other_formats(tmp_path, segment, model):
    write_series(SCAN, tmp_path / "a")
    saved(scan_and_mask(1)[0], tmp_path / "b.nii")
    segment("a --out out --format nifti,stl,rtstruct")
    edited = saved(SMALLER, tmp_path / "out/a.nii.gz").read_bytes()
    segment("b.nii --out out")
    assert (table()["a"]["status"], float(table()["a"]["volume_ml"])) == ("corrected", ml(SMALLER))

    model.fingerprint = "b"
    status, (result,), messages = segment("a --out out")
    assert (status, result["status"], result["review"], result["volume_ml"]) == (
        0,
        "corrected",
        "corrected",
        ml(SMALLER),
    )
    assert contents()["a.nii.gz"] == edited and "a.stl, to follow your correction" in messages
    assert trimesh.load("out/a.stl").volume / 1000 == pytest.approx(result["volume_ml"], rel=0.1)
    assert np.array_equal(read_mask(case_of("a", "out/a.rtstruct.dcm"), SCAN.grid).voxels, SMALLER.voxels)
    assert pydicom.dcmread("out/a.rtstruct.dcm").StructureSetROISequence[0].ROIGenerationAlgorithm == "SEMIAUTOMATIC"
    assert segment("a --out out")[1][0]["notes"] == []


def test_a_mask_that_was_only_saved_again_is_no_correction(tmp_path, segment):
    saved(SCAN, tmp_path / "a.nii")
    segment("a.nii --out out")
    save_with_nibabel(MASK.voxels.astype(np.int16), affine_of(MASK.grid), tmp_path / "out/a.nii")
    status, (result,), _ = segment("a.nii --out out")
    assert (status, result["status"], result["review"]) == (0, "skipped", "pending")


def test_two_corrections_that_differ_are_both_kept_and_neither_is_believed(tmp_path, segment):
    saved(SCAN, tmp_path / "a.nii")
    segment("a.nii --out out --format nifti,nrrd")
    saved(SMALLER, tmp_path / "out/a.nii.gz")
    saved(Image(~MASK.voxels, MASK.grid), tmp_path / "out/a.nrrd")
    before = contents()
    status, _, messages = segment("a.nii --out out --format nifti")
    assert status == 1 and "Keep only the right one" in messages
    assert contents() == before and table()["a"]["volume_ml"] == ""


def test_every_format_follows_a_changed_scan_and_each_replacement_is_announced(tmp_path, segment):
    saved(SCAN, tmp_path / "a.nii")
    segment("a.nii --out out --format nifti,stl")
    saved(Image(SCAN.voxels * SMALLER.voxels, SCAN.grid), tmp_path / "a.nii")
    assert segment("a.nii --out out --format nifti")[2].count("as the scan changed") == 2
    assert trimesh.load("out/a.stl").volume / 1000 == pytest.approx(SMALLER.voxels.sum() * 0.012, rel=0.1)
    saved(Image(SCAN.voxels % 100, SCAN.grid), tmp_path / "a.nii")
    assert "Removed" in segment("a.nii --out out --format nifti")[2]
    assert list(contents()) == ["a.nii.gz"]


def test_the_users_columns_survive_a_move_of_scans_and_results(tmp_path, segment, monkeypatch):
    saved(SCAN, tmp_path / "old/in/a.nii")
    segment("old/in --out old/out")
    write_csv([row | {"PSA": "4.2"} for row in read_csv(at("old/out/results.csv"))], at("old/out/results.csv"))
    monkeypatch.chdir(shutil.move(tmp_path / "old", tmp_path / "new"))
    segment("in --out out")
    (row,) = read_csv(at("out/results.csv"))
    assert (row["PSA"], row["status"], row["output"]) == ("4.2", "skipped", str(tmp_path / "new/out/a.nii"))


def test_rows_stay_where_the_hidden_records_were_not_copied(tmp_path, segment):
    saved(SCAN, tmp_path / "in/a.nii")
    segment("in --out out")
    shutil.rmtree("out/.prostaray")
    saved(scan_and_mask(1)[0], tmp_path / "in/b.nii")
    assert segment("in --out out")[0] == 1
    assert {name: float(row["volume_ml"]) for name, row in table().items()} == {"a": ml(MASK), "b": ml(MASK)}


@needs_links
def test_everything_in_a_folder_gets_a_row_or_a_message(tmp_path, segment):
    folder = tmp_path / "in"
    save_with_nibabel(SCAN.voxels, affine_of(SCAN.grid), folder / "pair.img")
    write_series(SCAN, tmp_path / "series")
    shutil.make_archive(folder / "zipped", "zip", tmp_path / "series")
    shutil.move(saved(SCAN, tmp_path / "a.nii").path, folder / os.fsdecode(b"M\xfcller.nii"))
    for name in ("gone.nii.gz", "gone study"):
        (folder / name).symlink_to("nowhere")
    for name in ("a_mask.nii.gz", "p1/mask.nii.gz"):
        saved(MASK, folder / name)
    for name in ("old.tar.gz", "broken.zip", "notes.pdf"):
        (folder / name).write_text("text")
    status, _, messages = segment("in --out out")
    assert {name: row["status"] for name, row in table().items()} == {
        **dict.fromkeys(["pair", "zipped", "M%FCller"], "done"),
        **dict.fromkeys(["gone", "gone study", "old.tar.gz", "broken.zip"], "failed"),
    }
    assert status == 1 and messages.count("link to a file that is not there") == 2
    assert "Passed over as masks, previews or no images (3)" in messages


def in_parallel(*commands):
    """Forked, so that each has the threshold model. Windows cannot fork, and takes threads."""
    if os.name == "nt":
        with ThreadPoolExecutor() as pool:
            return list(pool.map(run, (["segment", *command.split()] for command in commands)))
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=run, args=(["segment", *command.split()],)) for command in commands]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0


def test_processes_that_share_a_folder_lose_no_row(tmp_path, model):
    for seed in range(6):
        saved(scan_and_mask(seed)[0], tmp_path / f"in{seed % 2}/{seed}.nii")
    in_parallel("in0 --out out", "in1 --out out", "in0 in1 --out out")
    assert {name: float(row["volume_ml"]) for name, row in table().items()} == dict.fromkeys("012345", ml(MASK))


@pytest.mark.parametrize("seed", range(20))
def test_any_sequence_of_commands_edits_and_failures(tmp_path, segment, model, capsys, seed):
    rng, names, scans = np.random.default_rng(seed), "abc", {}
    finished, corrections, formats = set(), {}, ["nifti", "nrrd", "stl", "nifti,stl", "mha,csv"]

    def new_scan(name):
        voxels = scan_and_mask(int(rng.integers(1000)))[0].voxels * (np.indices(SCAN.grid.shape)[2] > rng.integers(8))
        scans[name] = saved(Image(voxels.astype(np.float32), SCAN.grid), tmp_path / f"in/{name}.nii")

    def command():
        return f"{rng.choice(['in', *(f'in/{name}.nii' for name in names)])} --out out --format {rng.choice(formats)}"

    def masks_of(name):
        return [file for file in Path("out").glob(f"{name}.*") if file.suffix in (".gz", ".nrrd", ".mha")]

    for name in names:
        new_scan(name)
    segment("in --out out --format nifti")
    for _ in range(14):
        name, action = rng.choice(list(names)), rng.choice(["edit", "break", "rescan", "model", "parallel", "none"])
        if action == "edit":
            file = next((file for file in corrections if file.name[0] == name), None) or rng.choice(masks_of(name))
            corrections[file] = saved(Image(rng.random(SCAN.grid.shape) < 0.2, SCAN.grid), file).read_bytes()
        elif action == "break":
            scans[name].write_text("no image")
        elif action == "rescan":
            new_scan(name)
        elif action == "model":
            model.fingerprint, model.segmenter.level = str(rng.random()), rng.uniform(810, 900)
        before = contents()
        if action == "parallel":
            in_parallel(command(), command())
            capsys.readouterr()
        else:
            messages = segment(command())[2]
            assert all(f"Replaced {tmp_path / 'out' / n}," in messages for n in before if contents()[n] != before[n])

        rows = read_csv(at("out/results.csv"))
        finished |= {row["case"] for row in rows if row["volume_ml"]}
        assert Counter(row["case"] for row in rows) == Counter(names) and before.keys() <= contents().keys()
        assert all(file.read_bytes() == content for file, content in corrections.items())
        for row in rows:
            edited = [file for file in corrections if file.name[0] == row["case"]]
            assert (row["status"] == "corrected") == bool(edited) and Path(row["output"]).exists()
            for file in edited or masks_of(row["case"]):
                assert float(row["volume_ml"]) == ml(read_mask(case_of(file, file)))
    assert finished == set(names)
