"""Made format-1.tar.xz. It runs only with release 0.1.0 (commit 6cc2261) on the path, in an empty folder."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from prostaray.data.outputs import write_image, write_mask
from prostaray.data.storage import Location

from prostaray.data.phantoms import mr_phantom, trus_phantom

SMALL = ["--preset=tiny", "--set=folds=2"]
TRUS = ["train", "trus", "data/trus.csv", *SMALL, "--set=tuning.trials=2"]
COMMANDS = {
    "mr": ["train", "mr", "data/mr.csv", *SMALL, "--set=mr.cascade.widths=[8,16,16,16]"],
    "trus": [*TRUS, "--set=trus.network.widths=[8,8,8,8,8]"],
    "interrupted": [*TRUS, "--from=trus", "--set=trus.network.schedule.steps=300"],
    "masks": ["segment", "data/mr.csv", "--model=mr", "--format=nifti,stl"],
    "evaluation": ["evaluate", "masks", "data/mr.csv"],
}

if __name__ == "__main__":
    for method, phantom, pixel_mm, count in (("mr", mr_phantom, 2.5, 4), ("trus", trus_phantom, 1.2, 6)):
        rows = ["case,image,mask,Patient ID,Name"]
        for seed in range(count):
            (image, mask), name = phantom(seed, pixel_mm), f"{method}{seed}"
            write_image(image, Location.parse(f"data/{name}.nii.gz"))
            write_mask(mask, Location.parse(f"data/{name}_gt.nii.gz"))
            rows.append(f"{name},{name}.nii.gz,{name}_gt.nii.gz,P{max(seed, 1)},Secretson{seed // 2}")
        Path(f"data/{method}.csv").write_text("\n".join(rows))
    for out, arguments in COMMANDS.items():
        interrupted = out == "interrupted"
        often = ["--set=cluster.checkpoint_seconds=0"] * interrupted
        job = subprocess.Popen([sys.executable, "-m", "prostaray", *arguments, *often, f"--out={out}"])
        while interrupted and not list(Path(out).glob("checkpoints/fold*/*.safetensors")):
            time.sleep(0.02)
        if interrupted:
            job.send_signal(signal.SIGTERM)
        assert job.wait() == 143 * interrupted
        for plan in Path(out).glob("checkpoints/*") if interrupted else ():
            for older in sorted(plan.iterdir())[:-1]:
                older.unlink()
    shutil.make_archive("../format-1", "xztar", ".")
