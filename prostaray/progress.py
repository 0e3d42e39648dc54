"""Messages and progress, on stderr: a bar in a terminal, a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
LINE_SECONDS, ESTIMATE_SECONDS = 30, 120
MOST_NAMES_LISTED = 10


def say(text: str) -> None:
    """Prints a message that is no part of the result."""
    print(text, file=sys.stderr, flush=True)


def listed(names: Iterable[object], most: int = MOST_NAMES_LISTED) -> str:
    """The first few names, and how many more there are."""
    ordered = sorted(map(str, names))
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes the amount done so far."""
    from rich.console import Console
    from rich.progress import Progress

    console, started = Console(stderr=True), time.monotonic()
    with Progress(
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
        speed_estimate_period=ESTIMATE_SECONDS,
    ) as bar:
        task = bar.add_task(label, total=total)
        said_at: float | None = None
        at_start: int | None = None

        def update(done: int) -> None:
            nonlocal said_at, at_start
            at_start = done if at_start is None else at_start
            if said_at is None:
                # The rate counts from the first advance: neither start-up nor resumed work says anything of it.
                bar.reset(task, completed=done)
                said_at = time.monotonic() if done > at_start else None
                return
            bar.update(task, completed=done)
            left = bar.tasks[0].time_remaining
            if not console.is_terminal and left and time.monotonic() - said_at > LINE_SECONDS:
                said_at = time.monotonic()
                say(f"{label}: {done / total:.0%}, about {timedelta(seconds=round(left))} left")

        yield update
    say(f"{label}: done in {timedelta(seconds=round(time.monotonic() - started))}")


def tracked(label: str, items: Iterable[T], total: int) -> Iterator[T]:
    """Yields the items, and shows the progress if there are several."""
    with progress(label, total) if total > 1 else nullcontext(lambda _: None) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done)
