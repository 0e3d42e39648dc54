"""The review loop at a site that the model has not seen: segment, correct five by clicks, fine-tune, judge.

A draw sets four of the site's cases aside. Five of the others are corrected, in the worklist's order or a random one.
"""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

import prostaray
from benchmarks.clicks import surface_mm, worst_point
from benchmarks.common import SHORT_CASCADE, Row, arguments, derived_table, print_table, read_rows, train
from prostaray.data.formats.images.itk import to_itk
from prostaray.distributed.cluster import connected
from prostaray.jobs.review.results import Results
from prostaray.storage.location import Location

SITE, SET_ASIDE, CORRECTED, CLICKS, DRAWS = "D", 4, 5, 15, 3


def correct_five(folder: Path, rows: list[Row], rng: np.random.Generator | None) -> None:
    results = Results(Location.parse(folder))
    for _ in range(CORRECTED):
        pending = [entry for entry in results.worklist() if entry.state == "pending"]
        entry = sorted(pending, key=lambda own: own.name)[rng.integers(len(pending))] if rng else pending[0]
        true_mm = surface_mm(sitk.ReadImage(next(row["mask"] for row in rows if row["case"] == entry.name)))
        shown = results.shown(entry.key)
        for _ in range(CLICKS):
            point_mm = worst_point(to_itk(shown.masks["gland"]), true_mm)
            shown = results.click(entry.key, shown.entry.version, point_mm.tolist())
        results.write_files(entry.key)


def dsc_on(table: Path, model: Path, out: Path) -> float:
    prostaray.segment(table, out / "masks", model=model)
    return prostaray.evaluate(out / "masks", table, out / "scores").headline["dsc"]


if __name__ == "__main__":
    given, figures = arguments(__doc__, "table", "out"), []

    def table_of(name: str, wanted: list[str]) -> Path:
        return derived_table(
            given.table, given.out / f"{name}.csv", lambda rows: [row for row in rows if row["case"] in wanted]
        )

    sites = {row["case"]: row["site"] for row in read_rows(given.table)}
    with connected():
        source = given.out / "three-sites"
        train("mr", table_of("three-sites", [case for case in sites if sites[case] != SITE]), source, SHORT_CASCADE)
        for draw in range(DRAWS):
            rng = np.random.default_rng(draw)
            cases = rng.permutation([case for case in sites if sites[case] == SITE]).tolist()
            aside, pool = table_of(f"aside-{draw}", cases[:SET_ASIDE]), table_of(f"pool-{draw}", cases[SET_ASIDE:])
            figures.append([draw, f"{dsc_on(aside, source, given.out / f'{draw}-before'):.3f}"])
            for order, chance in {"worklist": None, "random": rng}.items():
                out = given.out / f"{draw}-{order}"
                if not (out / "reviewed").exists():
                    prostaray.segment(pool, out / "reviewed", model=source)
                    correct_five(out / "reviewed", read_rows(pool), chance)
                verdict = train("mr", out / "reviewed", out / "run", {}, f"--from={source}")["fine_tuning"]["verdict"]
                figures[-1] += [f"{dsc_on(aside, out / 'run', out):.3f}", verdict]
    print_table(["Draw", "Before", "Worklist's order", "Its verdict", "Random order", "Its verdict"], figures)
