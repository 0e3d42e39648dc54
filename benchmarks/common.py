"""What the benchmarks share. Each is run from the repository's root, as `python -m benchmarks.NAME`."""

import argparse
import csv
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from prostaray.jobs.cli import run

Row = dict[str, str]


def arguments(description: str | None, *paths: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name in paths:
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    return parser.parse_args()


def train(method: str, data: Path, out: Path, settings: Mapping[str, Any], *options: str) -> dict[str, Any]:
    """Runs the command and returns its summary. A finished run is not trained again."""
    if not (out / "summary.json").exists():
        overrides = [f"--set={key}={value}" for key, value in settings.items()]
        if run(["train", method, str(data), f"--out={out}", "--preset=cpu", *overrides, *options]):
            raise SystemExit(f"{out} failed")
    return json.loads((out / "summary.json").read_text())


def read_rows(table: Path) -> list[Row]:
    with table.open(newline="") as file:
        return list(csv.DictReader(file))


def derived_table(source: Path, target: Path, change: Callable[[list[Row]], list[Row]]) -> Path:
    rows = [row | {key: str(source.parent / row[key]) for key in ("image", "mask")} for row in read_rows(source)]
    rows = change(rows)
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return target


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def mr_figures(summary: Mapping[str, Any], group: str) -> list[str]:
    """DSC with its interval, median DSC, lowest DSC, ABD and HD95."""
    whole = summary["groups"][group]["regions"]["whole"]
    dsc = whole["dsc"]
    return [
        f"{dsc['mean']:.3f} ({dsc['ci95'][0]:.3f} to {dsc['ci95'][1]:.3f})",
        f"{dsc['median']:.3f}",
        f"{dsc['min']:.2f}",
        f"{whole['abd_mm']['mean']:.2f}",
        f"{whole['hd95_mm']['mean']:.2f}",
    ]


MR_COLUMNS = ["DSC (95% CI)", "Median", "Lowest", "ABD mm", "HD95 mm"]
# About a sixth of the default's steps, for comparisons.
SHORT_CASCADE = {"mr.cascade.locator.steps": 250, "mr.cascade.gland.steps": 350, "mr.cascade.boundary.steps": 250}
