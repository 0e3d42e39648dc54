"""`prostaray train mr` on ten copies of each case, with a short schedule: each phase's time, and the memory.

With --structures, each case gets a second channel, and a fifth of them two zones.
"""

import sys
import time
from contextlib import suppress

import numpy as np
import psutil

from benchmarks.common import arguments, cascade_steps
from benchmarks.copies import STEPS, copies
from prostaray.data.formats.images.writing import write_image, write_mask
from prostaray.data.formats.tables import write_csv
from prostaray.distributed.mapping import in_threads
from prostaray.geometry.image import Image
from prostaray.storage.location import Location

MEMORY_EVERY_S = 5


def memory_gb(process: psutil.Process) -> float:
    """Of it and its descendants, with shared pages counted once. Linux only."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += member.memory_full_info().pss
    return total / 1e9


if __name__ == "__main__":
    given = arguments(__doc__, "table", "out", flags=["structures"])
    data = Location.parse(given.out / "data")

    def written_structures(name: str, scan: Image, mask: Image, has_zones: bool) -> dict[str, str]:
        behind = np.arange(mask.grid.shape[1])[:, None] > np.median(np.flatnonzero(mask.voxels.any((0, 2))))
        files = {"image.adc": scan.voxels.max() - scan.voxels}
        files |= {"mask.pz": mask.voxels & behind, "mask.tz": mask.voxels & ~behind} if has_zones else {}
        for column, voxels in files.items():
            write_image(Image(voxels, scan.grid), data / f"{name}-{column}.nii.gz")
        return {column: f"{name}-{column}.nii.gz" for column in files}

    def written(copy: tuple[str, int, Image, Image]) -> dict[str, str]:
        subject, number, scan, mask = copy
        name = f"{subject}-{number}"
        row = {"case": name, "subject": subject, "image": f"{name}.nii.gz", "mask": f"{name}_segmentation.nii.gz"}
        write_image(scan, data / row["image"])
        write_mask(mask, data / row["mask"])
        if given.structures:
            row |= written_structures(name, scan, mask, has_zones=int(subject[-1]) < 2)
        return row

    if not (data / "cases.csv").exists():
        write_csv(list(in_threads(written, copies(given.table))), data / "cases.csv")
    command = [sys.executable, "-m", "prostaray", "train", "mr", str(data / "cases.csv"), f"--out={given.out / 'run'}"]
    command += ["--preset=cpu", *(f"--set={key}={steps}" for key, steps in cascade_steps(STEPS).items())]
    job, started, peak_gb = psutil.Popen(command), time.perf_counter(), 0.0
    while job.poll() is None:
        peak_gb = max(peak_gb, memory_gb(job))
        with suppress(psutil.TimeoutExpired):
            job.wait(MEMORY_EVERY_S)
    print(f"In all {time.perf_counter() - started:.0f} s, with a peak of {peak_gb:.1f} GB")
    sys.exit(job.returncode)
