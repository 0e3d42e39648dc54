"""The ultrasound method on MR volumes, slice by slice, with shape models from a folder of MR masks.

Every third subject of sites A, C and D is a test subject. None is of site B, whose patients may be among the shapes.
"""

from benchmarks.common import Row, arguments, derived_table, print_table, train


def with_test_subjects(rows: list[Row]) -> list[Row]:
    eligible = sorted((row["site"], row["case"]) for row in rows if row["site"] != "B")
    test = {case for _, case in eligible[2::3]}
    return [row | {"split": "test" if row["case"] in test else "train"} for row in rows]


if __name__ == "__main__":
    given = arguments(__doc__, "table", "shapes", "out")
    table = derived_table(given.table, given.out / "cases.csv", with_test_subjects)
    summary = train("trus", table, given.out / "run", {"trus.shapes": given.shapes})
    regions = summary["groups"]["test"]["regions"]
    metrics = ("dsc", "abd_mm", "hd95_mm", "hd_mm")
    print_table(
        ["Region", *metrics], [[name, *(f"{row[m]['mean']:.3f}" for m in metrics)] for name, row in regions.items()]
    )
