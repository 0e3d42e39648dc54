"""How long a person waits in `prostaray review`, in a real Chromium, on 1,000 results of these scans."""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
from playwright.sync_api import Page, sync_playwright

import prostaray
from benchmarks.common import arguments, print_table
from prostaray.jobs.segment.for_review import pictures_name
from prostaray.runs.results.lookup import all_records
from prostaray.runs.results.records import Slot
from prostaray.runs.results.table import rebuild_table
from prostaray.storage.location import Location

CASES, VISITED = 1000, 100
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
OFFLINE = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"


def fill(folder: Location) -> None:
    """Copies the results under other names."""
    found = all_records(folder)
    for number in range(len(found), CASES):
        slot, record = found[number % len(found)]
        copy, name = record.model_copy(deep=True), f"copy{number}"
        ((file, own),) = copy.files.items()
        copy.result.case, copy.files = name, {f"{name}.nii.gz": own}
        shutil.copy2((folder / file).path, (folder / f"{name}.nii.gz").path)
        place = Slot(folder, name)
        shutil.copytree(slot.place.path, place.place.path, ignore=shutil.ignore_patterns("*.json"))
        copy.pictures = pictures_name(copy, copy.mask_digests)
        Path(place.place.path, record.pictures).rename((place.place / copy.pictures).path)
        place.save(copy)
    rebuild_table(folder)


def seconds(tab: Page, action: Callable[[], object], until: str) -> float:
    started = time.perf_counter()
    action()
    tab.wait_for_function(f"() => {until}")
    tab.evaluate(PAINTED)
    return time.perf_counter() - started


if __name__ == "__main__":
    given = arguments(__doc__, "table", "out")
    if not given.out.exists():
        prostaray.segment(given.table, given.out)
        fill(Location.parse(given.out))
    command = [sys.executable, "-m", "prostaray", "review", given.out, "--no-browser", "--port=0"]
    times: dict[str, list[float]] = {"The worklist": [], "The next case": [], "A click": []}
    memory_mb = []
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            address = server.stdout.readline().strip()
            tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE.split()).new_page()
            is_open = "document.querySelector('#stage').ariaBusy === 'false'"
            for _ in range(5):
                tab.goto("about:blank")
                times["The worklist"].append(seconds(tab, lambda: tab.goto(address), is_open))
            tab.keyboard.press("c")
            box = tab.locator(".pane").first.bounding_box()
            for number in range(VISITED):
                times["The next case"].append(seconds(tab, lambda: tab.keyboard.press("n"), is_open))
                for turn in (1, -1) if number % 4 == 0 else ():
                    x, y = box["x"] + box["width"] / 2 + turn * box["height"] * 0.28, box["y"] + box["height"] / 2
                    before = tab.inner_text("#structures")
                    changed = f"document.querySelector('#structures').innerText !== {before!r}"
                    times["A click"].append(seconds(tab, partial(tab.mouse.click, x, y), changed))
                    tab.wait_for_selector("#saved.saved")
                memory_mb.append(server.memory_info().rss / 1e6)
        finally:
            server.terminate()
    rows = ([name, len(own), f"{statistics.median(own):.2f}", f"{max(own):.2f}"] for name, own in times.items())
    print_table(["Until it is drawn", "Times", "Median s", "Longest s"], rows)
    print(
        "The server's most memory in each quarter, MB:",
        *(round(max(memory_mb[at:][:25])) for at in range(0, VISITED, 25)),
    )
