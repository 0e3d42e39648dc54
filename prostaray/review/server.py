"""Serve a folder on this machine's loopback address, until interrupted."""

import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from prostaray.errors import InputError
from prostaray.jobs.review.cases import Cases
from prostaray.jobs.review.results import Results
from prostaray.review.guard import Guard
from prostaray.review.routes import application
from prostaray.runs.stored import kind_of
from prostaray.storage.location import Location

HOST, USUAL_PORT = "127.0.0.1", 8642


def open_cases(folder: Location, scans: Location | None = None) -> Cases:
    """The results of an output folder, or the predictions of a run."""
    if not folder.is_folder():
        raise InputError(f"{folder} is not a folder. Give an output folder of `prostaray segment`, or a training run.")
    for run in (folder, *[folder.parent] * (folder.name == "predictions")):
        if kind_of(run) == "run":
            from prostaray.jobs.review.predictions import Predictions  # brings in torch

            return Predictions(run, scans)
    return Results(folder, scans)


def serve(cases: Cases, port: int | None, on_ready: Callable[[str], None]) -> None:
    """`on_ready` is given the page's address. Without a port, it takes the usual one, or any if that is taken."""
    token, nonce = secrets.token_urlsafe(24), secrets.token_urlsafe(12)
    app = Guard(application(cases, token, nonce), token, nonce)
    # Its log of requests would hold the token.
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none", proxy_headers=False)
    catching_up = threading.Thread(target=cases.catch_up if isinstance(cases, Results) else None)
    with _listening(port) as listener:
        catching_up.start()
        on_ready(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    catching_up.join()
    if isinstance(cases, Results):
        cases.catch_up()


def _listening(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listening(0)
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Give another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
    return listener
