"""The whole job in a real Chromium."""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image as Picture
from scipy import ndimage

from prostaray.data.formats.tables import read_csv
from prostaray.geometry.image import AXIAL_AXES, Grid, Image
from prostaray.models.methods import METHODS
from tests.browser import chromium, review_server
from tests.data.images import ORIENTATIONS, at, oblique_grid, saved

MARKUP = "<img src=x onerror=document.title=1>"
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def tab(browser):
    page, complaints, requests = browser.new_page(viewport={"width": 1280, "height": 680}), [], []
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: "status of 4" in message.text or complaints.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    assert all(url.startswith(("http://127.0.0.1:", "data:")) for url in requests)
    assert not [text for text in complaints if "ERR_CONNECTION" not in str(text)]
    page.close()


def phantom(grid, marker_mm=(0, 0, 0), level=0):
    """A ball of 20 mm, which the threshold takes for the gland, and a dark spot."""
    centre_mm = grid.to_patient((np.array(grid.shape) - 1) / 2)
    offsets_mm = grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1)) - centre_mm
    gland = np.linalg.norm(offsets_mm, axis=-1) < 20
    spot = np.exp(-((offsets_mm - marker_mm) ** 2).sum(-1) / 6)
    return Image((-900 * spot + 490 + 20 * gland + level).astype(np.float32), grid), centre_mm + marker_mm


def opened(tab, name=None):
    if name:
        expect(tab.locator("#name")).to_have_text(name)
    expect(tab.locator("#stage")).to_have_attribute("aria-busy", "false")


def saved_after(tab, action):
    with tab.expect_response(lambda response: "/files?" in response.url):
        action()
    expect(tab.locator("#saved")).to_have_text("Saved")


def darkest_spot(tab, pane):
    """Where a person would see the marker, from the screen's pixels."""
    tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    box = pane.bounding_box()
    grey = np.asarray(Picture.open(io.BytesIO(tab.screenshot(clip=box))).convert("RGB")).max(2)
    parts, count = ndimage.label(grey < 110)
    sizes = np.bincount(parts.ravel())
    at_edge = {*parts[[9, -9]].ravel(), *parts[:, [9, -9]].ravel()}
    middle = [part for part in range(1, count + 1) if part not in at_edge]
    y, x = ndimage.center_of_mass(parts == max(middle, key=sizes.__getitem__))
    return box["x"] + x + 0.5, box["y"] + y + 0.5


def on_disk(name):
    return sitk.GetArrayFromImage(sitk.ReadImage(f"out/{name}.nii.gz")) > 0


def test_open_scroll_click_brush_undo_accept_reload_and_kill(tab, segment):
    grid = Grid((24, 80, 80), np.array([3.0, 1, 1]))
    for level, name in enumerate(["a", "b", MARKUP]):
        saved(phantom(grid, level=level)[0], Path(f"in/{name}.nii.gz"))
    saved(Image(np.indices(grid.shape, np.float32)[0], grid), Path("in/flagged.nii.gz"))
    segment("in --out out")
    original = on_disk("a")
    with review_server("out") as (address, process):
        tab.goto(address)
        opened(tab, "flagged")
        expect(tab.locator("#flags")).to_contain_text("no gland")
        tab.keyboard.press("r")
        tab.keyboard.type(MARKUP)
        saved_after(tab, lambda: tab.keyboard.press("Enter"))
        tab.get_by_label("Sort by").select_option("By name")
        assert tab.locator("#worklist b").all_text_contents() == [MARKUP, "a", "b", "flagged"]
        tab.locator("#worklist li").nth(1).click()
        opened(tab, "a")

        axial = tab.locator(".pane").first
        box = axial.bounding_box()
        x, y, pixels_a_mm = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, box["height"] / 76
        expect(axial.locator(".caption")).to_have_text("Axial 13 / 24")
        tab.mouse.move(x, y)
        tab.mouse.wheel(0, 100)
        expect(axial.locator(".caption")).to_have_text("Axial 12 / 24")
        tab.keyboard.press("c")
        saved_after(tab, lambda: tab.mouse.click(x + 25 * pixels_a_mm, y))
        clicked = on_disk("a")
        assert np.flatnonzero(clicked[11, 40])[-1] in (64, 65) and np.flatnonzero(original[11, 40])[-1] == 59

        tab.keyboard.press("b")
        tab.mouse.move(x - 30 * pixels_a_mm, y - 30 * pixels_a_mm)
        tab.mouse.down()
        tab.mouse.move(x - 20 * pixels_a_mm, y - 30 * pixels_a_mm, steps=4)
        saved_after(tab, tab.mouse.up)
        painted = on_disk("a")
        assert painted[11, 9, 9:20].all() and (painted != clicked).any((1, 2)).sum() == 1
        tab.keyboard.press("e")
        saved_after(tab, lambda: tab.mouse.click(x - 10 * pixels_a_mm, y))
        assert painted[11, 40, 30] and not on_disk("a")[11, 40, 30]
        for keys, expected in [("Control+z", painted), ("Control+z", clicked), ("Control+Shift+z", painted)]:
            saved_after(tab, lambda keys=keys: tab.keyboard.press(keys))
            assert np.array_equal(on_disk("a"), expected)

        tab.reload()
        opened(tab, "a")
        expect(tab.locator("#structures")).to_contain_text(f"{painted.sum() * 0.003:.1f} ml")
        tab.get_by_label("Sort by").select_option("By name")
        saved_after(tab, lambda: tab.keyboard.press("a"))
        opened(tab, "b")
        saved_after(tab, lambda: tab.keyboard.press("a"))
        opened(tab, MARKUP)
        expect(tab.locator("#progress")).to_have_text("3 of 4 reviewed")
        tab.keyboard.press("u")
        tab.keyboard.press("g")
        expect(tab.locator("#slices canvas:visible")).to_have_count(24)
        tab.get_by_label("Show", exact=True).select_option("Rejected")
        assert tab.locator("#worklist .flag").all_text_contents() == [MARKUP] and tab.title().startswith("out")

        process.kill()
        process.wait()
        tab.keyboard.press("a")
        expect(tab.locator("#saved")).to_have_text("Not saved")
    reviews = {row["case"]: (row["review"], row["review_note"]) for row in read_csv(at("out/results.csv"))}
    assert reviews == {
        "a": ("corrected", ""),
        "b": ("accepted", ""),
        "flagged": ("rejected", MARKUP),
        MARKUP: ("pending", ""),
    }


TILTED = replace(oblique_grid(3), shape=(45, 81, 81), spacing_mm=np.array([1.8, 1, 1]))
GRIDS = {
    "oblique": TILTED,
    "flipped": replace(TILTED, axes=AXIAL_AXES * [-1, 1, -1]),
    "permuted": replace(TILTED, axes=TILTED.axes @ ORIENTATIONS[29], shape=(71, 73, 75), spacing_mm=np.ones(3)),
    "2D": Grid((1, 101, 81), np.array([1, 0.8, 1]), np.array([7.0, -9, 0]), AXIAL_AXES, False, False, True),
}


@pytest.mark.parametrize("kind", GRIDS)
def test_a_click_lands_on_the_point_that_is_seen_and_the_sides_are_radiological(tab, segment, model, kind):
    """In each plane, a marker lies to the patient's left or back, and to the back or the head."""
    grid, model.method = GRIDS[kind], METHODS["trus"]
    up, back, left = Image(np.zeros(grid.shape), grid).reordered().grid.axes.T
    planes = {"Axial": (left, back, "APRL"), "Coronal": (left, -up, "HFRL"), "Sagittal": (back, -up, "HFAP")}
    planes = {"Image": (left, back, "")} if kind == "2D" else planes
    markers = {}
    for name, (right, down, _) in planes.items():
        scan, markers[name] = phantom(grid, 20.3 * right + 14.4 * down)
        saved(scan, Path(f"in/{name}.nii.gz"))
    assert segment("in --out out")[0] == 0
    with review_server("out") as (address, _):
        tab.goto(address)
        opened(tab)
        for name, marker_mm in markers.items():
            tab.locator("#worklist b", has_text=name).click()
            opened(tab, name)
            pane = tab.locator(".pane", has_text=name)
            expect(pane).to_be_visible()  # its caption comes with the first frame
            assert "".join(pane.locator("span:not(.caption)").all_text_contents()) == planes[name][2]
            tab.keyboard.press("c")
            tab.keyboard.press("h")
            tab.locator("#level").fill("-1")
            tab.locator("#width").fill("1.5")
            tab.locator("#width").blur()
            (x, y), box = darkest_spot(tab, pane), pane.bounding_box()
            assert x > box["x"] + box["width"] / 2 + 20 and y > box["y"] + box["height"] / 2 + 15
            with tab.expect_request(lambda request: "/changes?" in request.url) as sent:
                saved_after(tab, lambda x=x, y=y: tab.mouse.click(x, y))
            assert np.linalg.norm(sent.value.post_data_json["points_mm"][0] - marker_mm) < 0.7
            mask = sitk.ReadImage(f"out/{name}.nii.gz")
            distances = sitk.SignedMaurerDistanceMap(mask, squaredDistance=False, useImageSpacing=True)
            assert abs(distances.EvaluateAtPhysicalPoint(marker_mm[: mask.GetDimension()].tolist())) < 1.3


def test_a_second_tab_is_told_and_shown_what_the_first_did(tab, browser, segment):
    saved(phantom(TILTED)[0], Path("in/a.nii.gz"))
    segment("in --out out")
    with review_server("out") as (address, _):
        other = browser.new_page()
        for page in (tab, other):
            page.goto(address)
            opened(page)
            page.evaluate("window.onfocus = null")
            page.keyboard.press("e")
        saved_after(other, lambda: other.locator(".pane").first.click(position={"x": 300, "y": 200}))
        erased = on_disk("a")
        tab.locator(".pane").first.click()
        expect(tab.locator("#toast")).to_contain_text("another tab")
        expect(tab.locator("#state")).to_have_text("corrected")
        assert np.array_equal(on_disk("a"), erased)
        other.close()


@pytest.mark.parametrize("method", ["mr", "trus"])
def test_a_runs_predictions_are_shown_beside_their_references(tab, tmp_path, method):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1.tar.xz", tmp_path, filter="data")
    rows = [row for row in read_csv(at(tmp_path / method / "metrics.csv")) if row["region"] == "whole"]
    with review_server(tmp_path / method, f"--scans={tmp_path}/data/{method}.csv") as (address, _):
        tab.goto(address)
        opened(tab)
        (row,) = [row for row in rows if row["case"] == tab.inner_text("#name")]
        expect(tab.locator("#facts")).to_contain_text(f"DSC {float(row['dsc']):.3f}")
        expect(tab.locator("#accept")).to_be_hidden()
        with tab.expect_response(lambda response: "/uncertainty?" in response.url) as answer:
            tab.keyboard.press("u")
        assert answer.value.json()["data"] and tab.locator("#worklist li").count() == len(rows)
        pixels = np.asarray(Picture.open(io.BytesIO(tab.locator(".pane").first.screenshot())).convert("RGB"), int)
        assert (np.abs(pixels - (53, 214, 240)).sum(2) < 60).sum() > 50  # the reference's colour
