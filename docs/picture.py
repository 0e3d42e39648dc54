"""Makes review.jpg, the page on generated phantoms: python docs/picture.py. It needs Chromium."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import prostaray
from prostaray.data.formats.images.writing import write_image
from prostaray.data.phantoms import mr_phantom
from prostaray.storage.location import Location

PICTURE = Path(__file__).with_name("review.jpg")

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    for seed in range(4, 12):
        write_image(mr_phantom(seed, 0.7)[0], Location.parse(folder) / f"scans/phantom-{seed - 3}.nii.gz")
    prostaray.segment(f"{folder}/scans", f"{folder}/phantoms")
    command = [sys.executable, "-m", "prostaray", "review", f"{folder}/phantoms", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1280, "height": 680})
        tab.goto(server.stdout.readline())
        for key in "aannnnc":
            tab.wait_for_timeout(1500)
            tab.keyboard.press(key)
        tab.wait_for_timeout(500)
        tab.screenshot(path=PICTURE, quality=88)
        server.terminate()
