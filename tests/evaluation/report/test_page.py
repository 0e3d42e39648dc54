from prostaray.evaluation.report import page
from prostaray.evaluation.results import write_results
from prostaray.storage.location import Location
from tests.browser import chromium
from tests.evaluation.scored import shifted_score

MARKUP = '<img src=x onerror="document.title=1">$\\frac{$'


def test_in_a_browser_the_table_sorts_names_stay_text_and_nothing_is_fetched(tmp_path):
    scores = [
        shifted_score("case 10", 1, site="A"),
        shifted_score("case 9", 5, site="A"),
        shifted_score("case 2", None, site=MARKUP),
        shifted_score(MARKUP, 0, reasons=[MARKUP], site=MARKUP),
    ]
    curves = {0: {"loss": [(0, 1.0), (1, 0.5)]}}
    write_results(Location.parse(tmp_path), scores, title=MARKUP, headline_group="", notes=[MARKUP], curves=curves)
    address = (tmp_path / "report.html").as_uri()
    with chromium() as browser:
        tab = browser.new_page()
        requests, complaints = [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", complaints.append)
        tab.goto(address)
        names = tab.locator("#cases tbody th:visible").all_text_contents

        assert names() == ["case 2", MARKUP, "case 9", "case 10"]
        tab.get_by_role("button", name="HD (mm)").click()
        assert names() == [MARKUP, "case 10", "case 9", "case 2"]
        tab.get_by_role("button", name="HD (mm)").click()
        assert names() == ["case 2", "case 9", "case 10", MARKUP]
        tab.get_by_role("button", name="Case").click()
        assert names() == [MARKUP, "case 2", "case 9", "case 10"]
        tab.get_by_role("searchbox").fill("MISSED")
        assert names() == ["case 2"]

        assert tab.title() == MARKUP
        assert "not a medical device" in tab.inner_text("header")
        assert tab.locator("img.chart").count() == 4
        assert tab.locator("#cases img").count() == 12
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert ([url for url in requests if not url.startswith("data:")], complaints) == ([address], [])


def test_a_large_report_keeps_every_row_and_the_pictures_of_the_most_urgent(tmp_path, monkeypatch):
    scores = [shifted_score("good", 1), shifted_score("poor", 5), shifted_score("flagged", 0, reasons=["cut off"])]
    budget = sum(picture.size_bytes for score in scores[1:] for picture in score.pictures)
    monkeypatch.setattr(page, "PICTURE_BUDGET_BYTES", budget)
    write_results(Location.parse(tmp_path), scores, title="", headline_group="")
    rows = (tmp_path / "report.html").read_text().split('<section id="cases">')[1].split("<tr")[2:]
    assert [row.count("<img") for row in rows] == [3, 3, 0]
    assert ">good<" in rows[2]
