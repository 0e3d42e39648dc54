"""Write a reviewed result's files from its masks. An edit is safe before this, so a kill here loses nothing."""

from prostaray.data.formats.scans import Scan
from prostaray.jobs.segment.files import Source, deliver, entries, files_to_follow, present_files, render
from prostaray.jobs.segment.for_review import keep_pictures, pictures_name, pictures_of
from prostaray.runs.results.corrections import Current
from prostaray.storage.locks import exclusive


def lags(now: Current) -> bool:
    """Whether a file or the pictures show other masks than a person has left."""
    if not (now.digests and (now.is_reviewed or now.record.review.history)):
        return False
    return bool(files_to_follow(now, present_files(now))) or now.record.pictures != pictures_name(
        now.record, now.digests
    )


def follow(now: Current, scan: Scan) -> list[str] | None:
    """Returns why any file could not be made, or None if the result has changed meanwhile.

    Files are made outside the lock, so that the next edit need not wait for them.
    """
    slot, record, files = now.slot, now.record.model_copy(deep=True), files_to_follow(now, present_files(now))
    source = Source(now.saved.masks, record.main_structure, drawn_by=now.drawn_by)
    (contents, errors), pictures = render(files, slot.folder, scan, source), pictures_of(scan.image, source.masks)
    with exclusive(slot.place):
        if now.record not in slot.records() or now.record.states(slot.folder) != now.states:
            return None
        keep_pictures(slot, record, pictures, now.digests)
        record.files |= entries(files, contents, source, record.job)
        deliver(slot, now.record, record, contents)
    return [f"{slot.folder / name} still shows an earlier mask. {error}" for name, error in errors.items()]
