"""Train both methods on generated phantoms."""

from collections.abc import Iterator

from prostaray.data.phantom_sets import PHANTOMS, write_phantoms
from prostaray.distributed.cluster import connected
from prostaray.errors import InputError
from prostaray.jobs.train.job import require_lasting, train
from prostaray.runs.stored import kind_of
from prostaray.runs.summary import Summary
from prostaray.storage.location import Location

SUBJECTS = 12


def demo(folder: Location, address: str | None) -> Iterator[tuple[Location, Summary]]:
    """Yields each method's run as it is finished."""
    if kind_of(folder) == "file" or any(child.name not in ("phantoms", *PHANTOMS) for child in folder.children()):
        raise InputError(f"{folder} holds something other than a demo. Choose a new or empty folder.")
    with connected(address):
        require_lasting(folder)
        for method in PHANTOMS:
            table = write_phantoms(method, folder / "phantoms" / method, SUBJECTS)
            yield folder / method, train(method, table.address, (folder / method).address, preset="tiny")
