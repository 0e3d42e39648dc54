"""Cases are read and written from threads, which ITK's file libraries do not allow at the same time."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import SimpleITK as sitk

from prostaray.data.formats.images.writing import write_image
from prostaray.data.formats.registrations import transform_between
from prostaray.data.formats.scans import open_scan
from tests.data.dicom_files import compress, write_series
from tests.data.images import at, case_of, scan_and_mask

SCAN = scan_and_mask()[0]
FILE_CALLS = [
    (sitk.ImageFileReader, "ReadImageInformation"),
    (sitk.ImageFileReader, "Execute"),  # `ReadImage` calls it too
    (sitk, "WriteImage"),
    (sitk, "ReadTransform"),
]


def test_itk_is_at_one_file_at_a_time(tmp_path, monkeypatch):
    running, seen = [], set()

    def watched(name, call):
        def slowly(*arguments, **options):
            running.append(name)
            time.sleep(0.005)  # gives the other threads time to come in
            seen.add(tuple(running))
            try:
                return call(*arguments, **options)
            finally:
                running.remove(name)

        return slowly

    def round_trip(name):
        write_image(SCAN, at(tmp_path / name))
        scan = open_scan(case_of(tmp_path / name))
        series = open_scan(case_of(tmp_path / "series"))
        assert np.array_equal(scan.image.voxels, SCAN.voxels) and np.array_equal(series.image.voxels, SCAN.voxels)
        return transform_between(scan, series, at(tmp_path / "shift.h5")).TransformPoint((0, 0, 0))

    for path in write_series(SCAN, tmp_path / "series"):
        compress(path, "JPEG")  # which GDCM decodes
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), str(tmp_path / "shift.h5"))
    for owner, name in FILE_CALLS:
        monkeypatch.setattr(owner, name, watched(name, getattr(owner, name)))
    names = [f"{number}{ending}" for number in range(2) for ending in (".nii", ".nii.gz", ".nrrd", ".mha")]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(round_trip, names)) == {(1, 2, 3)}
    assert seen == {(name,) for _, name in FILE_CALLS}
