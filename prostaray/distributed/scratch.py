"""The private folder of a cluster that we start. Ray spills scans into it, so a killed run's must not stay."""

import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from prostaray.storage.locks import LOCK, file_lock

PREFIX = "prostaray-"


@contextmanager
def scratch_folder() -> Iterator[str]:
    """Makes the folder and deletes it at the end. Those of killed runs are deleted first."""
    # Socket paths are limited to about 100 bytes, which macOS's own temporary folder would use up.
    parent = Path(os.environ.get("RAY_TMPDIR", "/tmp"))
    # By host, because a shared disk may not show another machine's locks.
    in_use = f"in-use-on-{socket.gethostname()}"
    for mark in parent.glob(f"{PREFIX}*/{in_use}"):
        with suppress(OSError), file_lock(mark.with_name(LOCK)).acquire(blocking=False):
            shutil.rmtree(mark.parent)
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True) as folder,
        ExitStack() as lock,
    ):
        # Marked only once it is locked, so that no other run ever finds it free.
        with suppress(OSError):
            lock.enter_context(file_lock(Path(folder, LOCK)))
            Path(folder, in_use).touch()
        yield folder
