"""Inference speed on this machine's cores, beside one patch through the 3D network that nnU-Net plans for PROMISE12."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet

import prostaray
from benchmarks.common import arguments, print_table, read_rows
from prostaray.cli.main import run


def median_seconds(work: Callable[[int], object], repeats: int) -> float:
    """The first call warms up, and is not counted."""
    times = []
    for turn in range(repeats + 1):
        started = time.perf_counter()
        work(turn)
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))


def nnunet_patch_seconds() -> float:
    network = PlainConvUNet(
        input_channels=1,
        n_stages=7,
        features_per_stage=(32, 64, 128, 256, 320, 320, 320),
        conv_op=torch.nn.Conv3d,
        kernel_sizes=[(1, 3, 3)] + [(3, 3, 3)] * 6,
        strides=[(1, 1, 1), (1, 2, 2), (2, 2, 2), (2, 2, 2), (1, 2, 2), (1, 2, 2), (1, 2, 2)],
        n_conv_per_stage=2,
        num_classes=2,
        n_conv_per_stage_decoder=2,
        conv_bias=True,
        norm_op=torch.nn.InstanceNorm3d,
        norm_op_kwargs={"affine": True},
        nonlin=torch.nn.LeakyReLU,
        nonlin_kwargs={"inplace": True},
    ).eval()
    with torch.inference_mode():
        return median_seconds(lambda _: network(torch.zeros(1, 1, 28, 256, 256)), 2)


if __name__ == "__main__":
    given = arguments(__doc__, "mr_table", "trus_table", "trus_run")
    scans = [given.mr_table.parent / row["image"] for row in read_rows(given.mr_table)][::4]
    frames = [given.trus_table.parent / row["image"] for row in read_rows(given.trus_table) if row["split"] == "test"]
    with tempfile.TemporaryDirectory() as folder:

        def out(name: str) -> str:
            return str(Path(folder, name))

        cold = median_seconds(
            lambda turn: subprocess.run(
                [sys.executable, "-m", "prostaray", "segment", scans[turn], f"--out={out(f'cold{turn}.nii.gz')}"],
                check=True,
                capture_output=True,
            ),
            3,
        )
        peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
        mr = prostaray.load()
        python = median_seconds(
            lambda i: sitk.WriteImage(mr.segment(sitk.ReadImage(scans[i])), out("mask.nii.gz")), len(scans) - 1
        )
        batch = median_seconds(lambda i: run(["segment", *map(str, scans), f"--out={out(f'masks{i}')}"]), 1) / len(
            scans
        )

    # The paper's image size, over the field of view that this model was trained on.
    resized = [sitk.ReadImage(frame) for frame in frames[:31]]
    resized = [sitk.Resample(frame, (490, 415), outputSpacing=(224 / 490, 224 / 415)) for frame in resized]
    trus = prostaray.load(given.trus_run)
    ultrasound = median_seconds(lambda i: trus.segment(resized[i]), 30)
    rows = {
        "One 28 x 256 x 256 patch through one nnU-Net network": nnunet_patch_seconds(),
        "MR ensemble, file to file, from Python": python,
        f"MR ensemble, a scan of {len(scans)} given to `segment`": batch,
        f"Cold `segment` of one scan, peak {peak_gb:.2f} GB": cold,
        "Ultrasound ensemble, one 415 x 490 image": ultrasound,
    }
    print_table(["Work", "Seconds"], [[name, f"{seconds:.3f}"] for name, seconds in rows.items()])
