"""One writer a folder. A killed writer never holds up the next."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from prostaray.errors import InputError
from prostaray.storage.location import Location

LOCK, LEASE = ".lock", ".lock.lease"
BEAT_SECONDS, SILENT_BEATS = 1.0, 5


def file_lock(file: Path) -> BaseFileLock:
    """A lock that the system frees when its holder dies. Taking it raises OSError on a disk that has no such locks."""
    return FileLock(file, fallback_to_soft=False, preserve_lock_file=True)


@contextmanager
def locked(folder: Location) -> Iterator[Callable[[], None]]:
    """Takes a run for this process, or refuses. Gives a function that raises if the run has since been taken over."""
    with ExitStack() as stack:
        if folder.is_local:
            try:
                stack.enter_context(file_lock(Path(folder.path, LOCK)).acquire(blocking=False))
            except Timeout:
                raise _busy(folder) from None
            except (OSError, NotImplementedError):  # Lustre and NFS may be mounted without locks
                pass
            else:
                yield lambda: None
                return
        yield stack.enter_context(_lease(folder / LEASE))


def exclusive(folder: Location) -> AbstractContextManager[Any]:
    """Waits until no other process holds this folder's lock. Object stores have no locks."""
    return FileLock(Path(folder.path, LOCK)) if folder.is_local else nullcontext()


def _busy(folder: Location) -> InputError:
    return InputError(f"Another job is writing {folder}. Wait for it, stop it, or choose another --out.")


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
    import psutil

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
