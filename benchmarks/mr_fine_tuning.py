"""The model of sites A to C from `mr_sites`, fine-tuned on site D's first five cases and scored on D's others."""

from benchmarks.common import SHORT_CASCADE, Row, arguments, derived_table, train
from prostaray.cli.main import run
from prostaray.distributed.cluster import connected


def site_d(rows: list[Row]) -> list[Row]:
    own = [row for row in rows if row["site"] == "D"]
    return [row | {"split": "train" if index < 5 else "test", "fold": ""} for index, row in enumerate(own)]


if __name__ == "__main__":
    given = arguments(__doc__, "table", "sites", "out")
    table, source = derived_table(given.table, given.out / "site-D.csv", site_d), given.sites / "without-D"
    with connected():
        train("mr", table, given.out / "fine-tuned", {}, f"--from={source}")
        train("mr", table, given.out / "alone", SHORT_CASCADE)
    others = derived_table(given.table, given.out / "others.csv", lambda rows: site_d(rows)[5:])
    runs = {"before": source, "fine-tuned": given.out / "fine-tuned", "alone": given.out / "alone"}
    for name, folder in runs.items():
        run(["evaluate", str(folder / "predictions"), str(others), f"--out={given.out / 'scores' / name}"])
    run(["compare", *(str(given.out / "scores" / name) for name in ("fine-tuned", "before", "alone"))])
