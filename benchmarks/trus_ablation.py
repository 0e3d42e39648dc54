"""What each idea of the ultrasound method buys against a U-Net, over three seeds at one short budget.

The U-Net gets about the time of all five folds together. The first seed also has the other baselines.
"""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import arguments, print_table, read_rows, train
from prostaray.distributed.cluster import connected
from prostaray.evaluation.slices.scoring import FULL
from prostaray.evaluation.statistics import resampled

SHORT = {"trus.network.schedule.steps": 1000, "trus.network.epochs": 5, "tuning.trials": 1}
SEEDS = (0, 1, 2)
FIGURES = {"dsc": "DSC", "hd_mm": "HD", "hd_p95_across_images_mm": "95th percentile of HD"}


def by_seed(summaries: list[dict[str, Any]], method: str) -> list[str]:
    """Each figure's mean and range over the runs that have the method."""
    rows = [own[method]["all"] for summary in summaries if method in (own := summary["ultrasound"]["methods"])]
    columns = ([row[key] for row in rows] for key in FIGURES)
    return [f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})" for values in columns]


def tail_change(runs: list[Path], against: str) -> str:
    """The full method's 95th percentile over another's, each a mean over the seeds. The interval draws subjects."""
    tables = [read_rows(run / "slices.csv") for run in runs]
    subjects = np.array([row["subject"] for row in tables[0] if row["method"] == FULL])
    distances = np.array(
        [
            [[float(row["hd_mm"]) for row in rows if row["method"] == name] for rows in tables]
            for name in (FULL, against)
        ]
    )
    groups = [np.flatnonzero(subjects == subject) for subject in np.unique(subjects)]
    samples = [groups, *([groups[index] for index in drawn] for drawn in resampled(len(groups)))]
    tails = np.array([np.percentile(distances[..., np.concatenate(own)], 95, axis=2).mean(1) for own in samples])
    changes = tails[:, 0] / tails[:, 1] - 1
    return "{:+.0%} ({:+.0%} to {:+.0%})".format(changes[0], *np.percentile(changes[1:], [2.5, 97.5]))


if __name__ == "__main__":
    given = arguments(__doc__, "table", "out")
    runs, summaries = [given.out / f"seed{seed}" for seed in SEEDS], []
    with connected():
        for seed, run in zip(SEEDS, runs, strict=True):
            baselines = "[unet]" if seed else "[shape,unet,single]"
            summaries.append(train("trus", given.table, run, SHORT | {"seed": seed, "trus.baselines": baselines}))
    first, last = (summary["ultrasound"]["methods"] for summary in (summaries[0], summaries[-1]))
    print_table(
        ["Method", *FIGURES.values(), "The full method's percentile against it"],
        [[name, *by_seed(summaries, name), tail_change(runs, name) if name in last else ""] for name in first],
    )
