"""What the benchmarks share. Each is run from the repository's root, as `python -m benchmarks.NAME`."""

import argparse
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from prostaray.cli.main import run
from prostaray.data.formats.tables import read_csv, write_csv
from prostaray.storage.location import Location

Row = dict[str, str]


def arguments(description: str | None, *paths: str, flags: Sequence[str] = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name in paths:
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    for name in flags:
        parser.add_argument(f"--{name}", action="store_true")
    return parser.parse_args()


def train(method: str, data: Path, out: Path, settings: Mapping[str, Any], *options: str) -> dict[str, Any]:
    """Runs the command and returns its summary. A finished run is not trained again."""
    if not (out / "summary.json").exists():
        overrides = [f"--set={key}={value}" for key, value in settings.items()]
        if run(["train", method, str(data), f"--out={out}", "--preset=cpu", *overrides, *options]):
            raise SystemExit(f"{out} failed")
    return json.loads((out / "summary.json").read_text())


def read_rows(table: Path) -> list[Row]:
    return read_csv(Location.parse(table))


def derived_table(source: Path, target: Path, change: Callable[[list[Row]], list[Row]]) -> Path:
    rows = [row | {key: str(source.parent / row[key]) for key in ("image", "mask")} for row in read_rows(source)]
    write_csv(change(rows), Location.parse(target))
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


def cascade_steps(steps: Mapping[str, int]) -> dict[str, int]:
    return {f"mr.cascade.{name}.steps": count for name, count in steps.items()}


MR_COLUMNS = ["DSC (95% CI)", "Median", "Lowest", "ABD mm", "HD95 mm"]
# About a sixth of the default's steps, for comparisons.
SHORT_STEPS = {"locator": 250, "gland": 350, "boundary": 250}
SHORT_CASCADE = cascade_steps(SHORT_STEPS)
