"""What each idea of the ultrasound method buys, at one short budget.

Adaptive and uniform sampling get three seeds each. The first run also trains the baselines, each network of which gets
about the time of all five folds together.
"""

import numpy as np

from benchmarks.common import arguments, print_table, train
from prostaray.distributed.cluster import connected

SHORT = {"trus.network.schedule.steps": 200, "trus.network.epochs": 4, "tuning.trials": 2, "tuning.confidence": 1}
SEEDS = (0, 1, 2)
FIGURES = {"dsc": "DSC", "hd_mm": "HD", "hd_p95_across_images_mm": "95th percentile of HD"}

if __name__ == "__main__":
    given, results = arguments(__doc__, "table", "out"), {"adaptive": [], "uniform": []}
    with connected():
        for seed in SEEDS:
            for name, runs in results.items():
                settings = SHORT | {"seed": seed, "trus.sampling.adaptive": name == "adaptive"}
                settings |= {"trus.baselines": "[shape,unet,single]"} if not seed and name == "adaptive" else {}
                runs.append(train("trus", given.table, given.out / f"{name}-{seed}", settings)["ultrasound"]["methods"])
    methods = results["adaptive"][0]
    print_table(
        ["Method", *FIGURES.values()],
        [[name, *(f"{row['all'][key]:.3f}" for key in FIGURES)] for name, row in methods.items()],
    )
    rows = []
    for name, runs in results.items():
        by_seed = [[run["ensemble"]["all"][key] for run in runs] for key in FIGURES]
        rows.append([name, *(f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})" for values in by_seed)])
    print_table(["The ensemble's sampling", *FIGURES.values()], rows)
