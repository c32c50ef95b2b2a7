"""The page in a real browser: the Chromium on PATH, driven by Playwright."""

import shutil

import pytest

from pdebench_c2b.report.curves import line_id

playwright = pytest.importorskip("playwright.sync_api")


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if found is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=found, args=["--disable-gpu"])


@pytest.fixture
def tab(browser, page):
    """Every test also checks that the page asks for nothing and raises nothing."""
    tab, troubles = browser.new_page(), []
    tab.on("request", lambda request: request.url.startswith("data:") or troubles.append(request.url))
    tab.on("console", lambda message: troubles.append(message.text))
    tab.on("pageerror", lambda error: troubles.append(error))
    tab.goto(page.as_uri())
    yield tab
    tab.close()
    assert troubles == [page.as_uri()]


def column(table, position):
    return table.locator(f"tbody td:nth-child({position})").evaluate_all(
        "cells => cells.map(cell => cell.firstChild?.textContent ?? '')"
    )


def test_tables_sort_by_value_with_failures_last(tab):
    errors, costs = (tab.locator(f"table[data-file$='-{kind}']") for kind in ("error", "cost"))
    errors.get_by_role("button", name="n=40").click()
    rising = ["5.0e-4%", "10.0%", "20.0%", "30.0%", "90.0%"]
    assert column(errors, 4)[:5] == rising
    errors.get_by_role("button", name="n=40").click()
    assert column(errors, 4)[:5] == rising[::-1]
    assert set(column(errors, 4)[5:]) == {"failed 3/3", ""}
    costs.get_by_role("button", name="training").click()
    assert column(costs, 4) == ["10 ms", "40 ms", "160 ms", "160 ms", "2 s", ""]


def test_a_switch_hides_one_model_in_plots_and_tables(tab):
    def shown(label):
        parts = tab.locator(f"#experiment-1 [data-line={line_id(label)}]")
        return set(
            parts.evaluate_all(
                "all => all.filter(each => each.getBoundingClientRect().width).map(e => e.tagName)"
            )
        )

    assert shown("c2bnet") == {"g", "TR", "DIV"}
    tab.get_by_role("checkbox", name="c2bnet", exact=True).uncheck()
    assert (shown("c2bnet"), shown("ridge")) == (set(), {"g", "TR"})
    tab.get_by_role("button", name="None").click()
    assert not shown("ridge")
    tab.get_by_role("button", name="All", exact=True).click()
    assert shown("c2bnet") == {"g", "TR", "DIV"}


def test_the_reader_chooses_the_error_to_reach(tab):
    target = tab.locator(".needed output")
    steps = target.evaluate("output => JSON.parse(output.dataset.steps)")
    for error, samples in ("20%", "20"), ("5%", "80"), ("1%", "> 160"):
        tab.get_by_role("slider").fill(str(steps.index(error)))
        cell = tab.locator(f".needed [data-line={line_id('c2bnet')}] td").last
        assert (target.inner_text(), cell.inner_text()) == (error, samples)


def test_names_stay_text_and_caveats_are_shown(tab, made):
    assert tab.evaluate("window.hacked") is None
    assert tab.locator("img[src=x]").count() == 0
    assert tab.locator("#experiment-1 h2").inner_text().startswith(made.HOSTILE)
    assert made.HOSTILE in column(tab.locator("table[data-file$='-error']"), 1)
    assert tab.locator("svg text", has_text="_../=<img src=x").count() > 0
    assert tab.locator(".verdict").all_inner_texts() == ["tie", "best of 3", "best of 3"]
    for caveat in "gauss-newton knows the PDE and is not ranked", "kernel diverged", "pretrained on 500":
        assert caveat in tab.locator("#experiment-1").inner_text()


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_the_window(tab, width):
    tab.set_viewport_size({"width": width, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
