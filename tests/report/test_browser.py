"""The page in a real browser: the Chromium on PATH, driven by Playwright."""

import re
import shutil

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if found is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=found, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def loaded(browser, page):
    """The page must ask for nothing, and raise nothing, in any test."""
    tab, troubles = browser.new_page(), []
    tab.on("request", lambda request: request.url.startswith("data:") or troubles.append(request.url))
    tab.on("console", lambda message: troubles.append(message.text))
    tab.on("pageerror", lambda error: troubles.append(error))
    tab.goto(f"{page.as_uri()}#optical")
    yield tab
    assert troubles == [page.as_uri()]


@pytest.fixture
def view(loaded):
    loaded.set_viewport_size({"width": 1280, "height": 900})
    loaded.locator("nav").get_by_role("link", name="optical").click()
    view = loaded.locator("main:visible")
    view.get_by_role("button", name="All", exact=True).click()
    return view


def sheet(view, ending):
    return view.locator(f".sheet[data-file$='-{ending}']")


def column(table, position):
    return table.locator(f"tbody tr:visible td:nth-child({position})").evaluate_all(
        "cells => cells.map(cell => cell.firstChild?.textContent.trim() ?? '')"
    )


def pointed_at(view, across, height=15):
    area = view.locator(".chart[data-file$='-error'] .nsewdrag")
    area.hover(position={"x": across * area.bounding_box()["width"], "y": height}, force=True)
    return view.locator(".chart[data-file$='-error'] .hoverlayer")


def downloaded_latex(table):
    with table.page.expect_download() as download:
        table.get_by_role("link", name="LaTeX").click()
    return download.value.path().read_text(encoding="utf-8")


def test_the_overview_answers_and_leads_to_a_view_that_explains_its_problem(view):
    view.page.get_by_role("link", name="Overview").click()
    row = view.locator("tbody tr", has_text="optical").first
    for answer in (
        "c2bnet",
        "best of 3",
        "2.50%",
        "3.60×",
        "≈0.50%",
        "5.0× that",
        "gauss-newton",
        "rank 2 of 3",
    ):
        expect(row).to_contain_text(answer)
    expect(view).to_contain_text("An affine map")
    row.get_by_role("link").click()
    assert view.page.url.endswith("#optical-mesh10")
    expect(view.locator("header")).to_contain_text("s·∇I = (σ/ε)(⟨I⟩ − I)")
    assert view.locator("header img").evaluate("image => image.naturalWidth") > 0
    view.page.go_back()
    expect(view.locator("h1")).to_have_text("Which method wins where?")


def test_hiding_models_rescales_the_plot_and_pointing_reads_it(view):
    def percent_range():
        return [10**end for end in view.locator(".chart").first.evaluate("chart => chart.layout.yaxis.range")]

    expect(view.locator(".chart .nsewdrag").first).to_be_attached()
    assert percent_range()[0] < 5e-4
    view.get_by_role("button", name="None").click()
    view.get_by_role("checkbox", name="ridge").check()
    low, high = percent_range()
    assert 9 < low < 11
    assert 40 < high < 50
    expect(pointed_at(view, 0.5, 180)).to_contain_text(
        re.compile("training samples n: 40.*ridge: 20.0% ±0.50%")
    )
    assert "c2bnet" not in pointed_at(view, 0.5, 180).text_content()
    assert column(sheet(view, "error"), 1) == ["ridge", "(training mean)", "(estimated floor)"]
    assert view.locator(".samples img:visible").count() == 1  # the truth


def test_the_latex_is_the_table_on_screen(view, page):
    costs = sheet(view, "cost")
    assert downloaded_latex(costs) == (page.parent / "tables/optical-mesh10-cost.tex").read_text()
    view.get_by_role("checkbox", name="kernel").uncheck()
    costs.get_by_role("button", name="training").click()
    rows = downloaded_latex(costs).partition("\\midrule\n")[2].partition("\\bottomrule")[0].splitlines()
    assert (
        [row.split(" & ")[3] for row in rows]
        == column(costs, 4)
        == ["10 ms", "40 ms", "160 ms", "160 ms", "2 s"]
    )


def test_tables_sort_by_all_their_digits_with_failures_last(view):
    errors = sheet(view, "error")
    for order in 1, -1:
        errors.get_by_role("button", name="n=10 ").click()
        names = [
            name for name, shown in zip(column(errors, 1), column(errors, 3), strict=True) if shown == "40.0%"
        ]
        assert names == ["c2bnet", "ridge"][::order]
    errors.get_by_role("button", name="n=40").click()
    assert column(errors, 4) == ["5.0e-4%", "≈0.50%", "10.0%", "20.0%", "30.0%", "90.0%", "failed 3/3"]


def test_the_reader_chooses_the_error_to_reach(view):
    table = sheet(view, "needed")
    headings = table.locator("th").all_text_contents()
    for error, samples in ("20%", "20"), ("5%", "80"), ("1%", "> 160"):
        view.get_by_role("slider").fill(str(headings.index(f"n for {error}")))
        assert table.locator("[data-line=c2bnet] td:visible").all_inner_texts()[1:] == [samples]
    assert "{lr}\\toprule\nmodel & n for 1\\% \\\\" in downloaded_latex(table)


def test_the_reader_chooses_the_sample(view):
    assert view.locator(".samples img[alt$=spread]:visible").count() == 1
    view.get_by_role("radio", name="worst").check()
    assert view.locator(".samples img[alt$=truth]:visible").count() == 2
    assert view.locator(".samples .gallery:visible").count() == 1


def test_names_stay_text_own_models_stand_out_and_caveats_are_shown(view, made):
    expect(pointed_at(view, 0.06)).to_contain_text(f"{made.HOSTILE[:20]}…{made.HOSTILE[-15:]}: 90.0%")
    assert sheet(view, "error").locator(".own .model").all_inner_texts() == [f"{made.HOSTILE} yours"]
    assert "finetune" not in pointed_at(view, 0.06).text_content()  # it has no point at that n
    for caveat in "kernel diverged", "pretrained on 500", "floor (estimate)", "12 solves":
        assert caveat in view.inner_text()
    view.page.locator("nav").get_by_role("link", name="img src").click()
    expect(view.locator("h1")).to_have_text(made.HOSTILE)
    assert view.page.evaluate("window.hacked") is None
    assert view.page.locator("img[src=x]").count() == 0


def test_nothing_lies_outside_a_phones_window(view):
    view.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    view.page.set_viewport_size({"width": 360, "height": 700})
    view.page.wait_for_function(
        """() => [...document.querySelectorAll("nav a, label, th, td, img, .main-svg")]
            .every(each => each.getBoundingClientRect().right <= 360)""",
        timeout=10_000,
    )
    assert view.page.evaluate("document.documentElement.scrollWidth") <= 360
    assert sheet(view, "error").locator("td[data-name='n=160']:visible").count() == 6
