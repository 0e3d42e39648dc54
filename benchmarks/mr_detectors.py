"""The published MR method with each of its three boundary detectors, five-fold, at one budget."""

from benchmarks.common import MR_COLUMNS, arguments, mr_figures, print_table, train
from prostaray.distributed.cluster import connected

PAPER_ABD_MM = {"adaptive": 1.48, "global": 2.08, "designed": 6.09}
STEPS = 300

if __name__ == "__main__":
    given, rows = arguments(__doc__, "table", "out"), []
    with connected():
        for detector, published in PAPER_ABD_MM.items():
            settings = {"mr.design": "published", "mr.published.detector": detector}
            steps = {f"mr.published.{network}.steps": STEPS for network in ("coarse", "fine")}
            summary = train("mr", given.table, given.out / detector, settings | steps)
            rows.append([detector, *mr_figures(summary, "cross-validation"), published])
    print_table(["Detector", *MR_COLUMNS, "The paper's ABD mm"], rows)
