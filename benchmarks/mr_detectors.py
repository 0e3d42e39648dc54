"""The published MR method with each of its three boundary detectors, five-fold, at the `cpu` preset's budget."""

from benchmarks.common import MR_COLUMNS, arguments, mr_figures, print_table, train
from prostaray.distributed.cluster import connected

PAPER_ABD_MM = {"adaptive": 1.48, "global": 2.08, "designed": 6.09}


if __name__ == "__main__":
    given, rows = arguments(__doc__, "table", "out"), []
    with connected():
        for detector, published in PAPER_ABD_MM.items():
            settings = {"mr.design": "published", "mr.published.detector": detector}
            summary = train("mr", given.table, given.out / detector, settings)
            rows.append([detector, *mr_figures(summary, "cross-validation"), published])
    print_table(["Detector", *MR_COLUMNS, "The paper's ABD mm"], rows)
