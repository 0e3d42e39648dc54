"""Adaptive against uniform sampling where one kind of image is rare: CAMUS with few two-chamber views to learn from.

Only the test subjects' two-chamber views are scored. The rare images are whole subjects', so that all folds have some.
"""

import numpy as np

from benchmarks.common import Row, arguments, derived_table, print_table, read_rows, train
from benchmarks.trus_ablation import FIGURES, SEEDS, by_seed
from prostaray.distributed.cluster import connected

RARE, EVERY = "_2CH_", 20  # one training subject in this many keeps that view
SHORT = {"folds": 2, "trus.network.schedule.steps": 600, "trus.network.epochs": 6, "tuning.trials": 1}
SHORT |= {"calibration_share": 0.02, "trus.thresholds.agreement": 0}


def thinned(rows: list[Row]) -> list[Row]:
    keeping = set(sorted({row["subject"] for row in rows if row["split"] == "train"})[::EVERY])
    return [row for row in rows if (RARE in row["case"]) == (row["split"] == "test") or row["subject"] in keeping]


if __name__ == "__main__":
    given, rows = arguments(__doc__, "table", "out"), []
    table = derived_table(given.table, given.out / "cases.csv", thinned)
    share = np.mean([RARE in row["case"] for row in read_rows(table) if row["split"] == "train"])
    with connected():
        for name in ("adaptive", "uniform"):
            settings = SHORT | {"trus.sampling.adaptive": name == "adaptive"}
            runs = [train("trus", table, given.out / f"{name}-{seed}", settings | {"seed": seed}) for seed in SEEDS]
            rows.append([name, *by_seed(runs, "ensemble")])
    print_table([f"Sampling, with {share:.1%} of the training images rare", *FIGURES.values()], rows)
