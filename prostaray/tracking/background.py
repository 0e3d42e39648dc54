"""Keep MLflow up to date from a thread, while the work goes on."""

import json
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from prostaray.progress import say
from prostaray.storage.location import Location
from prostaray.tracking import IDENTITY

EVERY_S, CLOSING_WAIT_S = 10.0, 120.0
INTERRUPTED_WAIT_S = 5.0  # a spot machine gives little notice


@contextmanager
def tracking(folder: Location, send_pictures: bool = False) -> Iterator[None]:
    """Synchronises from a thread while the block runs, and once more at its end. No failure stops the work."""
    try:
        from prostaray.tracking.store import Store, quiet_mlflow, without_passwords
        from prostaray.tracking.sync import synchronise
    except ImportError as error:
        say(f"Warning: cannot log to MLflow; the work goes on. {error}")
        yield
        return
    status, closing, failures = "RUNNING", threading.Event(), [False]

    def keep_synchronising() -> None:
        while True:
            is_last = closing.is_set()
            try:
                synchronise(folder, store, status, send_pictures)
                failures.append(False)
            except Exception as error:
                if not failures[-1]:
                    say(f"Warning: cannot log to MLflow; the work goes on. {without_passwords(error)}")
                failures.append(True)
            if is_last:
                return
            closing.wait(EVERY_S)

    if not (folder / IDENTITY).exists():
        (folder / IDENTITY).write_text(json.dumps({"id": uuid.uuid4().hex}))
    with quiet_mlflow(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        store, thread = Store(folder, scratch), threading.Thread(target=keep_synchronising, name="mlflow", daemon=True)
        thread.start()
        try:
            yield
        except BaseException as error:
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            raise
        finally:
            closing.set()
            thread.join(INTERRUPTED_WAIT_S if status == "KILLED" else CLOSING_WAIT_S)
            if thread.is_alive() or failures[-1]:
                say("Warning: MLflow's record is incomplete. Run the same command again to complete it.")
