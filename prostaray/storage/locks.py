"""One writer a run. A killed writer never holds up the next."""

import fcntl
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil

from prostaray.errors import InputError
from prostaray.storage.location import Location

LOCK = ".lock"
BEAT_SECONDS, SILENT_BEATS = 1.0, 5


def locked(folder: Location) -> AbstractContextManager[Callable[[], None]]:
    """Gives a function that raises if the run has since been taken over."""
    return _system_lock(folder) if folder.is_local else _lease(folder / LOCK)


def _busy(folder: Location) -> InputError:
    return InputError(f"Another job is writing {folder}. Wait for it, stop it, or choose another --out.")


@contextmanager
def _system_lock(folder: Location) -> Iterator[Callable[[], None]]:
    try:
        os.makedirs(folder.path, exist_ok=True)
        file = Path(folder.path, LOCK).open("a")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another --out.") from error
    with file:
        leased: AbstractContextManager[Callable[[], None]] = nullcontext(lambda: None)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _busy(folder) from None
        except OSError:  # Lustre and NFS may be mounted without locks
            leased = _lease(folder / LOCK)
        with leased as check:
            yield check


@contextmanager
def _lease(file: Location) -> Iterator[Callable[[], None]]:
    """Object stores have no locks, so the writer rewrites a file every second, and is dead when that stops."""

    def read() -> dict[str, Any]:
        return json.loads(file.read_bytes() or "{}") if file.exists() else {}

    def write() -> None:
        file.write_text(json.dumps(me | {"beat": time.time()}))

    def beat() -> None:
        while not done.wait(BEAT_SECONDS) and not lost.is_set():
            with suppress(OSError, InputError):  # the store's outage shows when the run next writes
                write() if read().get("token") == me["token"] else lost.set()

    def check() -> None:
        if lost.is_set():
            raise _busy(file.parent)

    me = {"token": uuid.uuid4().hex, "host": socket.gethostname(), "process": os.getpid()}
    done, lost = threading.Event(), threading.Event()
    holder = read()
    if holder and (holder["host"] != me["host"] or psutil.pid_exists(holder["process"])):
        for _ in range(SILENT_BEATS):
            time.sleep(BEAT_SECONDS)
            if read() not in (holder, {}):
                raise _busy(file.parent)
    write()
    # Of two jobs that start together, the later write stands.
    time.sleep(BEAT_SECONDS / 2)
    if read().get("token") != me["token"]:
        raise _busy(file.parent)
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield check
    finally:
        done.set()
        heart.join()
        if not lost.is_set():
            with suppress(OSError):
                file.delete()
