"""The command line. Only the module of the command that is called gets imported."""

import io
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from prostaray import __version__
from prostaray.errors import InputError

COMMANDS = {
    "segment": "Contour new scans with the packaged model or your own.",
    "review": "Look at masks in a browser, and accept, correct or reject them.",
    "export": "Write any mask in any format, with names, margins, and on another scan.",
    "demo": "Run both methods on generated phantoms, from training to report.",
    "check": "List every problem of a data set in one pass.",
    "train": "Train five cross-validated models and report on them.",
    "tune": "Search a run's settings again, without retraining.",
    "evaluate": "Score predicted masks against references.",
    "compare": "Compare runs or evaluations, paired by case.",
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"prostaray {__version__}")
        raise typer.Exit


def run(arguments: list[str]) -> int:
    """Runs a command, and returns its exit status."""
    app = typer.Typer(
        help="Prostate segmentation for MR and ultrasound. Research software, not a medical device.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )

    @app.callback()
    def _(
        _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    ) -> None:
        pass

    for name, summary in COMMANDS.items():
        if arguments[:1] == [name]:
            app.command(name, short_help=summary)(getattr(import_module(f"prostaray.cli.{name}"), name))
        else:
            app.command(name, help=summary)(lambda: None)
    try:
        app(arguments, prog_name="prostaray")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def main() -> None:
    """The entry point. SIGTERM stops a command as Ctrl-C does."""
    stopped_by: int = signal.SIGINT

    def as_ctrl_c(number: int, _: object) -> None:
        """Ray swallows any other exception that is raised while it waits."""
        nonlocal stopped_by
        stopped_by = number
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, as_ctrl_c)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has a code page that lacks most letters
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    status = run(sys.argv[1:])
    if status == 128 + signal.SIGINT:  # typer's answer to Ctrl-C
        print("Stopped. Run the same command again to go on.", file=sys.stderr)
        status = 128 + stopped_by
    sys.exit(status)
