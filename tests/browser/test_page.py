"""`make test-browser`: the reference report, redrawn, and then driven in headless Chromium."""

import shutil

import pytest
from helpers import ROOT, run
from playwright.sync_api import expect, sync_playwright

import trainlab

pytestmark = pytest.mark.usefixtures("real_figures")

REFERENCE = ROOT / "reports" / "reference"
BROWSERS = "chromium", "chromium-browser", "google-chrome"


@pytest.fixture(scope="module")
def results():
    return trainlab.load(REFERENCE / "results")


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    return trainlab.report(results, tmp_path_factory.mktemp("report"))


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.exit(f"these tests need one of {', '.join(BROWSERS)} on the path", 1)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Whatever a test does, the page must raise nothing and fetch nothing."""
    page, complaints, fetched = browser.new_page(), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: fetched.append(request.url))
    yield page
    assert complaints == []
    assert [url for url in fetched if not url.startswith("data:")] == [page.url]
    page.close()


def column(explorer, title):
    place = explorer.locator("thead tr > *").all_inner_texts().index(title) + 1
    return explorer.locator(f"tbody td:nth-child({place})").all_inner_texts()


def test_the_committed_report_is_what_its_tables_give(report):
    """If not, run `make reference`."""
    assert (report.parent / "report.md").read_bytes() == (REFERENCE / "report.md").read_bytes()
    assert sum(path.stat().st_size for path in report.parent.rglob("*")) < 10**7


@pytest.mark.parametrize("width", [360, 1280])
def test_every_figure_loads_and_the_page_fits(page, report, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(report.as_uri())
    sizes = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert len(sizes) == len(list(report.parent.glob("figures/*.png")))
    assert set(sizes) == {96 * (4 if width == 360 else 9)}
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_table_filters_and_sorts(page, report, results):
    page.goto(report.as_uri())
    explorer = page.locator(".explorer").first
    explorer.get_by_role("combobox", name="activation").select_option("tanh")
    explorer.get_by_role("combobox", name="norm").select_option("batch")
    explorer.get_by_label("search").fill("ADAM")
    explorer.get_by_role("combobox", name="epochs").select_option("30")
    grid = results.cells.query("study == 'grid' and epochs == 30")
    wanted = grid.query("activation == 'tanh' and norm == 'batch' and optimizer == 'adam'")
    expect(explorer.get_by_role("status")).to_have_text("15 of 15 shown")
    for descending in (False, True):
        explorer.get_by_role("button", name="test %").click()
        expected = sorted(100 * wanted.test_accuracy, reverse=descending)
        assert list(map(float, column(explorer, "test %"))) == pytest.approx(expected, abs=0.051)


def test_a_row_opens_one_layer_of_one_run(page, report, results):
    page.goto(report.as_uri())
    explorer = page.locator(".explorer").first
    explorer.get_by_label("search").fill("xavier sigmoid none sgd")
    explorer.get_by_role("button", name="Open xavier sigmoid none sgd bs=256 epochs=30").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("gradients vanish")
    expect(dialog.locator("svg")).to_have_count(6)
    layers = results.layers.query(
        "init == 'xavier' and activation == 'sigmoid' and norm == 'none' and optimizer == 'sgd' "
        "and batch_size == 256 and epochs == 30 and name == 'linear3'"
    )
    for seed, rows in layers.groupby("seed"):
        dialog.get_by_label("Seed").first.select_option(str(seed))
        shown = dialog.get_by_role("row", name="linear3").locator("td").nth(3).inner_text()
        assert list(map(float, shown.split("→"))) == pytest.approx(list(rows.gradient_mean_abs))
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)


def test_failed_and_oddly_named_combinations_open_too(page, tmp_path, monkeypatch):
    (tmp_path / "odd.py").write_text("def init(weight, tag): raise ValueError")
    monkeypatch.syspath_prepend(tmp_path)
    tag = "</script><img src=x onerror=console.log(1)>"
    inits = [{"name": "odd:init", "tag": tag}, "wide_normal"]
    results = run(
        tmp_path, init=inits, model={"name": "mlp", "depth": 40}, activation=["identity", "tanh"]
    )
    page.goto(trainlab.report(results, tmp_path).as_uri())
    rows = page.locator(".explorer tbody tr")
    expect(rows).to_have_count(4)
    for row in rows.all():
        row.click()
        assert "NaN" not in page.get_by_role("dialog").inner_html()
        page.get_by_role("button", name="Close").click()
    expect(page.locator(".explorer tbody")).to_contain_text(tag)


def test_the_committed_verdicts_are_what_their_tables_give_and_their_page_fits(page, tmp_path):
    """If not, run `make reference`."""
    report = trainlab.report(REFERENCE / "claims" / "results", tmp_path)
    assert (tmp_path / "report.md").read_bytes() == (
        REFERENCE / "claims" / "report.md"
    ).read_bytes()
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(report.as_uri())
    sizes = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert sizes == [96 * 4] * len(list(tmp_path.glob("figures/*.png")))
    assert page.evaluate("document.documentElement.scrollWidth") == 360
