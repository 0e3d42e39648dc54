"""Leave one site out: a five-fold ensemble of the other sites, scored on the site that it never saw."""

from benchmarks.common import (
    MR_COLUMNS,
    SHORT_CASCADE,
    arguments,
    derived_table,
    mr_figures,
    print_table,
    read_rows,
    train,
)
from prostaray.distributed.cluster import connected

if __name__ == "__main__":
    given, figures = arguments(__doc__, "table", "out"), []
    with connected():
        for site in sorted({row["site"] for row in read_rows(given.table)}):
            table = derived_table(
                given.table,
                given.out / f"without-{site}.csv",
                lambda rows, site=site: [row | {"split": "test" if row["site"] == site else "train"} for row in rows],
            )
            summary = train("mr", table, given.out / f"without-{site}", SHORT_CASCADE)
            figures.append([site, summary["groups"]["test"]["cases"], *mr_figures(summary, "test")])
    print_table(["Unseen site", "Cases", *MR_COLUMNS], figures)
