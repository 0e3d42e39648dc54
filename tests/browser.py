"""A real Chromium, and a real review server."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

OFFLINE = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE.split())


@contextmanager
def review_server(folder, *options):
    """Gives the address that the command prints, and its process."""
    command = [sys.executable, "-m", "prostaray", "review", str(folder), "--no-browser", "--port=0", *options]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.terminate()
