"""`prostaray segment` on a generated PACS export: time and memory by its size, a second run, and a busy machine.

Each study is a copy of the given real T2 series and of the others, under new UIDs. Every third repeats its T2.
"""

import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pydicom
from pydicom import uid

from benchmarks.common import arguments, print_table, read_rows
from prostaray.data.cohorts.inputs import find_scans
from prostaray.data.options import ReadOptions
from prostaray.storage.hashes import digest
from prostaray.storage.location import Location

SIZES = (20, 200)


def write_export(t2: Path, others: Path, folder: Path, count: int) -> None:
    series = [[pydicom.dcmread(file) for file in own.iterdir()] for own in (t2, *others.iterdir())]
    for number in range(count):
        study, place = uid.generate_uid(), folder / digest("patient", number)[:8] / digest("study", number)[:8]
        for index, slices in enumerate(series + series[:1] * (number % 3 == 0)):
            own, own_uid = place / digest(number, index)[:8], uid.generate_uid()
            own.mkdir(parents=True)
            for position, dataset in enumerate(slices):
                dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SeriesNumber = study, own_uid, index + 4
                dataset.PatientID, dataset.AccessionNumber = f"P{number}", f"A{number:05d}"
                dataset.SOPInstanceUID = uid.generate_uid()
                dataset.save_as(own / f"{position:08X}")


def segment(export: Path, out: Path) -> tuple[float, float]:
    """Seconds, and the most memory in MB."""
    command = [sys.executable, "-m", "prostaray", "segment", export, "--out", out, "--series=last", "--identifiers"]
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            peak = max(peak, job.memory_info().rss)
            time.sleep(0.1)
    assert job.returncode == 0
    return time.perf_counter() - started, peak / 1e6


if __name__ == "__main__":
    given, rows = arguments(__doc__, "t2", "others", "out"), []
    for count in SIZES:
        export, out = given.out / f"export-{count}", given.out / f"masks-{count}"
        if not export.exists():
            write_export(given.t2, given.others, export, count)
        shutil.rmtree(out, ignore_errors=True)
        started = time.perf_counter()
        find_scans([Location.parse(export)], ReadOptions(series="last"), True, lambda _: False)
        finding = time.perf_counter() - started
        (first, peak_mb), (second, _) = segment(export, out), segment(export, out)
        assert sorted(row["accession_number"] for row in read_rows(out / "results.csv")) == [
            f"A{n:05d}" for n in range(count)
        ]
        files = sum(file.is_file() for file in export.rglob("*"))
        rows.append([count, files, f"{first:.1f}", f"{finding:.1f}", f"{second:.1f}", f"{peak_mb:.0f}"])
    print_table(["Studies", "Files", "First run s", "Of which finding", "Second run s", "Memory MB"], rows)
    shutil.rmtree(out := given.out / f"masks-{SIZES[0]}")
    with ExitStack() as stack:
        for _ in range(psutil.cpu_count()):
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        print(
            f"{SIZES[0]} studies, with every core kept busy: {segment(given.out / f'export-{SIZES[0]}', out)[0]:.1f} s"
        )
