import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import prostaray
from prostaray.cli.main import run
from prostaray.data.phantoms import mr_phantom
from tests.data.dicom_files import write_series
from tests.data.images import saved


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_path_a_dicom_folder_and_an_image_give_one_mask(stored_model):
    image, model = mr_phantom(100)[0], prostaray.load(stored_model)
    write_series(image, Path("dicom"))
    saved(image, Path("scan.nii.gz"))
    masks = [model.segment(scan) for scan in ("scan.nii.gz", Path("dicom"), prostaray.read("dicom", series=4))]
    (result,) = prostaray.segment(Path("dicom"), out="mask.nrrd", model=model, format=["stl"])
    for mask in masks:
        assert np.array_equal(sitk.GetArrayFromImage(mask), sitk.GetArrayFromImage(sitk.ReadImage(result.output)))
    assert [Path(file).name for file in result.outputs] == ["mask.nrrd", "mask.stl"]
    assert len(repr(model)) < 80


def test_errors_name_keywords_and_not_options(stored_model):
    sitk.WriteImage(sitk.Image(32, 32, sitk.sitkUInt8), "frame.png")
    saved(mr_phantom(100)[0], Path("scan.nii.gz"))
    Path("cases.csv").write_text("image,mask\nframe.png,frame.png\n")
    for call in (prostaray.read, prostaray.load(stored_model).segment, lambda path: prostaray.segment(path, "out")):
        with pytest.raises(prostaray.InputError, match=r"with `spacing_mm` X"):
            call("frame.png")
    failed, done = prostaray.segment(["frame.png", "scan.nii.gz"], "out", model=stored_model)
    assert done.status == "done" and "`spacing_mm`" in failed.error
    assert "`spacing_mm`" in prostaray.check("cases.csv").errors[0]
    assert prostaray.read("frame.png", spacing_mm=(0.2, 0.3)).GetSpacing() == (0.2, 0.3)
    with pytest.raises(prostaray.InputError, match="'ct' is not a method"):
        prostaray.check("cases.csv", method="ct")


def test_the_packaged_model_flags_a_series_that_is_no_t2():
    write_series(mr_phantom(100)[0], Path("adc"), SeriesDescription="ADC")
    assert "no plain T2" in prostaray.load().analyse("adc", series="ADC").review_reasons[0]


def test_importing_and_reading_change_no_other_librarys_settings():
    write_series(mr_phantom(100)[0], Path("dicom"))
    script = """
import os, pydicom, SimpleITK as sitk
def settings():
    own = pydicom.config.settings
    modes = own.reading_validation_mode, own.writing_validation_mode
    return dict(os.environ), modes, sitk.ProcessObject.GetGlobalWarningDisplay()
before = settings()
import prostaray
prostaray.read("dicom")
assert settings() == before
"""
    environment = {"PYTHONPATH": str(Path(prostaray.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


def test_the_version_is_printed(capsys):
    assert (run(["--version"]), capsys.readouterr().out) == (0, f"prostaray {prostaray.__version__}\n")
