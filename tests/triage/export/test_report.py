"""The report, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers import ENVIRONMENT, crash, floats, hostile_bucket, planted_case, record
from optriage.export.charts import charts
from optriage.store.records import Progress

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None:
        assert not os.environ.get("CI"), "CI has to test the report, and has no browser"
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def page(browser):
    page, complaints = browser.new_page(permissions=["clipboard-read", "clipboard-write"]), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or complaints.append(r.url))
    yield page
    assert complaints == []


def opened(opfuzz, page):
    opfuzz("report", "--out", "out")
    page.goto((opfuzz.folder / "out" / "index.html").as_uri())


def shown(page):
    return page.locator("tbody tr:visible td:first-child")


@pytest.mark.needs_runtime
def test_a_reader_filters_the_list_and_copies_a_reproducer(opfuzz, store, triaged, page):
    campaign = store.campaign_log.begin(ENVIRONMENT, {"devices": ["cpu"]})
    store.campaign_log.add_progress(campaign, 9, 100, 1234)
    store.campaign_log.save_totals(campaign, {"seconds": 9}, {})
    store.campaign_log.save_calls(campaign, {"planted::store": (100, 40), "aten::dot": (7, 0)}, {})
    store.campaign_log.add_support_gaps([("mps", "aten::dot", "no int8")])
    crashing = triaged(planted_case("group_size", self=floats(2), groups=0)).id
    worst = triaged(planted_case("store", self=floats(3), target=floats(1))).id
    ignored = record(store, crash("at::native::f")).bucket
    store.bucketing.mark(ignored, "ignored")
    opened(opfuzz, page)
    expect(shown(page)).to_have_text([worst, crashing])
    expect(page.locator("svg")).to_have_count(2)
    page.get_by_label("Hidden too").check()
    page.get_by_label("kind").select_option("crash")
    page.reload()
    expect(shown(page)).to_have_text([crashing, ignored])
    page.get_by_label("Text").fill("GROUP_size")
    expect(shown(page)).to_have_text([crashing])
    page.get_by_role("link", name="shapes disagree").click()
    expect(shown(page)).to_have_text([worst])
    page.get_by_role("link", name=worst).click()
    expect(page.locator("p code").first).to_have_text("target")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == opfuzz("repro", worst).stdout
    page.get_by_role("link", name="Support").click()
    page.get_by_label("Shows").select_option("gaps")
    expect(page.locator("tbody tr:visible td")).to_have_text(["aten::dot", "0 of 7", "no int8"])


def test_a_hostile_message_stays_text(opfuzz, store, page):
    bucket = hostile_bucket(store)
    opened(opfuzz, page)
    for link in (bucket, "Support"):
        expect(page.locator("main")).to_contain_text("<img src=x")
        expect(page.locator("main img, main script, a[href^=javascript]")).to_have_count(0)
        page.get_by_role("link", name=link).click()


def test_a_report_replaces_its_own_pages_and_no_others(opfuzz, store):
    first, second = (record(store, crash(f"at::native::{name}")).bucket for name in "fg")
    opfuzz("report", "--out", "out")
    (opfuzz.folder / "out/buckets/abc.html").write_text("mine")
    store.bucketing.join([first, second])
    opfuzz("report", "--out", "out")
    assert {page.stem for page in (opfuzz.folder / "out/buckets").iterdir()} == {first, "abc"}
    (opfuzz.folder / "index.html").write_text("my site")
    assert "not from an opfuzz report" in opfuzz.error("report", "--out", ".")
    assert (opfuzz.folder / "index.html").read_text() == "my site"


def test_charts_leave_out_the_time_between_campaigns():
    progress = [Progress("a", 0, 30, 50), Progress("b", 9000, 30, 100)]
    (coverage,) = charts(progress, [])
    assert (coverage.top, coverage.end) == ("100", "60 s") and "200.0,60.0" in coverage.points
