"""overview.html: a page of a folder's results that needs no server."""

from prostaray.evaluation.pictures import PICTURE_BUDGET_BYTES
from prostaray.evaluation.report.html import render
from prostaray.evaluation.worklist import Candidate, worklist_order
from prostaray.jobs.segment.for_review import kept_pictures
from prostaray.progress import say
from prostaray.runs.results.corrections import Current, current
from prostaray.runs.results.lookup import all_records
from prostaray.storage.location import Location

OVERVIEW = "overview.html"
MARK = b'<meta name="generator" content="prostaray">'


def results_in_order(folder: Location) -> list[Current]:
    """A folder's results, from the one that is most worth looking at."""
    results = [current(slot, record, trust_stamps=True) for slot, record in all_records(folder)]
    finished = {now.record.key for now in results if now.record.files}
    results = [now for now in results if now.record.files or now.record.key not in finished]
    candidates = [
        Candidate(now.is_reviewed, now.result.needs_review, now.record.uncertainty, now.record.traits)
        for now in results
    ]
    return [results[index] for index in worklist_order(candidates)]


def has_overview(folder: Location) -> bool:
    """Whether the folder has such a page of ours."""
    if not (folder / OVERVIEW).stamp():
        return False
    with (folder / OVERVIEW).open() as stream:
        return MARK in stream.read(1024)


def write_overview(folder: Location) -> None:
    """Writes the page anew. Another file of that name stays."""
    if (folder / OVERVIEW).exists() and not has_overview(folder):
        say(f"{folder / OVERVIEW} is not prostaray's, so it is left alone.")
        return
    rows, spent = [], 0
    for now in results_in_order(folder):
        # A mask that was edited in another program has no pictures until `review` has shown it.
        pictures = kept_pictures(now.slot, now.record) if spent < PICTURE_BUDGET_BYTES and not now.from_files else None
        spent += sum(picture.size_bytes for picture in pictures or ())
        rows.append((now.result, pictures or ()))
    (folder / OVERVIEW).write_text(
        render("overview.html", name=folder.name, rows=rows, is_cut=spent >= PICTURE_BUDGET_BYTES)
    )
