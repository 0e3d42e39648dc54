"""`prostaray review`."""

import os
import sys
import threading
import webbrowser
from typing import Annotated

import typer

from prostaray.progress import say
from prostaray.storage.location import Location


def review(
    folder: Annotated[str, typer.Argument(help="An output folder of `segment`, or a training run.")],
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default 8642, or any that is free.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    scans: Annotated[str | None, typer.Option(metavar="DIR", help="Where the scans are, if they have moved.")] = None,
) -> None:
    """Look at every mask in a browser, and accept, correct or reject it."""
    from prostaray.review.server import open_cases, serve

    def announce(address: str) -> None:
        print(address, flush=True)
        say("Open this address in a browser. Every change is saved at once. Ctrl-C stops the server.")
        # Without a display, Python would start a text browser in this terminal.
        if browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & {*os.environ}):
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve(open_cases(Location.parse(folder), Location.parse(scans) if scans else None), port, announce)
