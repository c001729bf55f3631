import os
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from scaling.advise.recommend.adviser import recommend
from scaling.advise.reporting import report, save_figure
from scaling.advise.sources import fit
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity
from scaling_laws import constants_latex, constants_markdown, published
from scaling_laws.report.plots.catalogue import PLOTS
from tests.laws.ratio_grid import grid, law

HOSTILE = '</title></svg><img src=x onerror="window.hit=1"><script>window.hit=1</script> $a_{&\''

# Pairs of labels in one figure that overlap, and labels that leave their figure.
CLASHES = """() => [...document.querySelectorAll("article:not([hidden]) svg")].flatMap((svg) => {
  const frame = svg.getBoundingClientRect();
  const upright = (text) => /rotate\\(-?(0|90)[ )]/.test(text.getAttribute("transform"));
  const boxes = [...svg.querySelectorAll("text")].filter(upright)
    .map((text) => [text.textContent, text.getBoundingClientRect()]);
  const shared = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  return boxes.flatMap(([name, a], index) => [
    ...boxes.slice(index + 1).filter(([, b]) => shared(a, b)).map(([other]) => [name, other]),
    ...(a.left < frame.left - 1 || a.right > frame.right + 1 ? [[name]] : []),
  ]);
})"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI must test the report in a browser"
        pytest.skip("no chromium: install it to test the report in a browser")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report. Any console message, error or further request fails the test."""
    page, events = browser.new_page(), []
    for kind in ("console", "pageerror", "request"):
        page.on(kind, events.append)

    def open_page(made):
        page.goto(made.save(tmp_path / "report.html").as_uri())
        assert events.pop(0).url.endswith("report.html")
        return page

    yield open_page
    page.close()
    assert not events


@pytest.fixture(scope="module")
def full():
    """A report with every part: curves, a held-out run, a run left out, and hostile names."""
    runs = grid().assign(held_out=False)
    runs.loc[24, "run"] = HOSTILE
    runs.loc[25] = ["held " + HOSTILE, 2e9, 1e11, law(2e9, 1e11), True]
    runs.loc[26] = ["lost " + HOSTILE, 1e8, 1e9, np.nan, False]
    curves = pd.concat(runs[:25].assign(tokens=runs["tokens"] / part) for part in (16, 8, 4, 2, 1))
    curves["loss"] = 1.03 * law(curves["params"], curves["tokens"])
    curves["validation_loss"] = 1.01 * curves["loss"]
    fitted = fit(runs, curves=curves[["run", "tokens", "loss", "validation_loss"]], draws=40)
    return report(fitted, title=HOSTILE, flops=4e21)


def test_the_answer_is_first_and_every_figure_follows(visit, full):
    page = visit(full)
    answer = recommend(full.sections[0].scene.fit, flops=4e21)
    assert page.locator("h2:visible").first.inner_text() == answer.statement().headline
    figures = page.eval_on_selector_all("figure", "all => all.map(each => each.dataset.name)")
    assert figures == [name for name in PLOTS if not name.startswith("score-")]


def test_the_control_moves_the_answer_and_its_marker(visit, full):
    page = visit(full)
    marker = page.locator("[data-name=optimal-size] .marker use").first
    before = marker.bounding_box()
    page.locator("input[type=range]").press("ArrowRight")
    answer = recommend(full.sections[0].scene.fit, flops=5e21)
    assert page.locator(".headline:visible").inner_text() == answer.statement().headline
    assert answer.booking.describe() in page.locator("dl:visible").inner_text()
    after = marker.bounding_box()
    assert after["x"] > before["x"] and after["y"] < before["y"]


def test_names_stay_text_and_show_on_hovering(visit, full):
    page = visit(full)
    page.locator("[data-name=loss-params] .tip").last.hover()
    assert page.locator("#tooltip").inner_text().startswith(HOSTILE)
    assert page.locator("h1").inner_text() == HOSTILE
    assert f"lost {HOSTILE}" in page.locator("main").inner_text()
    assert page.locator("img").count() == 0 and page.locator("script").count() == 1
    assert page.evaluate("window.hit") is None


def assert_tidy(page):
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate(CLASHES) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_nothing_overlaps_wide_or_narrow(visit, full):
    assert_tidy(visit(full))


def test_nothing_overlaps_for_epoch(visit, shared_data):
    assert_tidy(visit(report(shared_data / "tables" / "epoch.csv", draws=40)))


def test_nothing_overlaps_for_six_runs(visit):
    assert_tidy(visit(report(grid(noise=0).iloc[[0, 3, 6, 12, 15, 23]], draws=20)))


def test_groups_get_tabs_and_a_comparison(visit):
    runs = pd.concat([grid(1).assign(group="adamw"), grid(2, 1.5).assign(group=HOSTILE)])
    page = visit(report(runs, draws=20))
    assert page.locator(".lead").inner_text() == f"Against adamw: {HOSTILE} is better."
    first = page.locator(".tile:visible").all_inner_texts()
    page.get_by_role("tab").nth(1).click()
    assert page.locator(".tile:visible").all_inner_texts() not in (first, [])
    page.get_by_role("tab", name="Comparison").click()
    assert page.locator("figure:visible").get_attribute("data-name") == "comparison"
    assert_tidy(page)


@pytest.mark.parametrize("count", [1, 6])
def test_runs_that_cannot_decide_still_get_a_page(visit, count):
    page = visit(report(grid(sizes=count, ratios=[20]), draws=20))
    assert "cannot say what to train" in page.locator("h2").first.inner_text()
    assert "Add these runs" in page.locator(".lead").inner_text()
    assert_tidy(page)


def test_a_published_law_gets_a_page():
    assert f"Train {format_quantity(40.36e9)}" in report("published:hoffmann", flops=5.76e23).html


def test_a_held_out_run_stands_beside_its_frozen_forecast(sweep, finish, tmp_path):
    folder = sweep()
    (tmp_path / "big.yaml").write_text(
        (tmp_path / "sweep.yaml").read_text().split("grid:")[0] + "name: big\nruns: [{params: 400M,"
        " tokens: 20B, held_out: true, forecast: {loss: 7.654, low: 7.6, high: 7.7}}]"
    )
    finish(tmp_path / "big.yaml")
    html = report(folder, draws=20).html
    assert (
        "Forecast 7.654" in html and "forecast missed</b>" in html and "before it trained" in html
    )
    assert str(tmp_path) not in html


def test_figures_and_constants_are_exported(tmp_path):
    made = report("published:epoch")
    names = {path.name for path in made.export(tmp_path)}
    assert {"frontier.pdf", "contours.svg", "optimal-size.png", "constants.tex"} < names
    assert (tmp_path / "frontier.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "frontier.png").read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse(tmp_path / "optimal-size.svg").find(".//{*}a") is None
    (tmp_path / "constants.md").write_text("my own notes")
    with pytest.raises(UserError, match=r"constants\.md exists and is not one of ours"):
        made.export(tmp_path)


def test_constants_read_as_the_paper_gives_them():
    assert r"$\alpha$ & $0.3478$" in constants_latex(published("epoch"))
    assert r"$N_{c}$ & $6.4 \times 10^{13}$" in constants_latex(published("kaplan"))
    assert "| beta | 0.3658 |" in constants_markdown(published("epoch"))


def test_only_our_own_files_are_replaced(full, fitted, tmp_path):
    assert full.save(full.save(tmp_path / "report.html"))
    for _ in range(2):
        save_figure(fitted, "residuals", tmp_path / "figure.png", inches=(3, 2))
    (tmp_path / "runs.csv").write_text("params,tokens,loss")
    with pytest.raises(UserError, match="not one of ours"):
        report(fitted, tmp_path / "runs.csv")
    assert (tmp_path / "runs.csv").read_text() == "params,tokens,loss"
    with pytest.raises(UserError, match="cannot show 'curves'"):
        save_figure(fitted, "curves", tmp_path / "curves.png")


def test_results_display_in_a_notebook(browser, full, fitted):
    page = browser.new_page()
    page.set_content(recommend(fitted, flops=1e21)._repr_html_() + full._repr_html_())
    assert page.locator("th").first.inner_text() == "Parameters"
    assert page.frame_locator("iframe").locator("h1").inner_text() == HOSTILE
