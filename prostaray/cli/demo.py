"""`prostaray demo`."""

from typing import Annotated

import typer

from prostaray.cli.train import AddressOption
from prostaray.storage.location import Location

SUBJECTS = 12


def demo(
    out: Annotated[
        str, typer.Option(metavar="FOLDER", help="Gets the phantoms and a run of each method.")
    ] = "runs/demo",
    address: AddressOption = None,
) -> None:
    """Train both methods on generated phantoms, and write their reports."""
    from prostaray.data.phantom_sets import write_phantoms
    from prostaray.distributed.cluster import connected
    from prostaray.errors import InputError
    from prostaray.jobs.train.job import Request, require_lasting, train_run

    folder = Location.parse(out)
    if folder.exists() and (
        not folder.is_folder() or any(c.name not in ("phantoms", "mr", "trus") for c in folder.children())
    ):
        raise InputError(f"{folder} holds something other than a demo. Choose a new or empty folder.")
    with connected(address):
        require_lasting(folder)
        for method in ("mr", "trus"):
            table = write_phantoms(method, folder / "phantoms" / method, SUBJECTS)
            train_run(Request(method, table.address, folder / method, preset="tiny"))
