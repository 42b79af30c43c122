"""The query box, the table or the role changes while results are on screen."""

import csv
import io

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.console.site import EVENTS, VISITS
from tests.console.test_search import expect_row_count, get_facet
from tests.project.projects import edit_config

pytestmark = [pytest.mark.slow, pytest.mark.server]
FIRST_CARD, SECOND_CARD = EVENTS["card"].value_counts().sort("count", "card")["card"].tail(2)


@pytest.mark.parametrize("control", ["facet", "bar", "sort", "next", "export"])
def test_control_uses_unsubmitted_query(tab, control):
    tab.sign_in()
    tab.enter_text("Query", f"card:{FIRST_CARD}")
    tab.get_field("Query").fill(f"card:{SECOND_CARD}")
    hint = tab.page.get_by_text("for the previous query")
    expect(hint).to_be_visible()
    expected = EVENTS.filter(card=SECOND_CARD)
    match control:
        case "facet":
            get_facet(tab, "shop").get_by_role("button", name="north").click()
            expected = expected.filter(shop="north")
        case "bar":
            bars = tab.page.get_by_role("group", name="Rows per day").get_by_role("button")
            days = [bar.get_attribute("aria-label")[:10] for bar in bars.all()]
            expected_days = expected["paid_at"].dt.date().cast(pl.String)
            index = next(index for index, day in enumerate(days) if day in expected_days)
            bars.nth(index).click()
            expected = expected.filter(expected_days == days[index])
        case "export":
            exported = csv.DictReader(io.StringIO(tab.download("Export CSV").decode("utf-8-sig")))
            assert sorted(row["payment_id"] for row in exported) == sorted(expected["payment_id"])
            expect(tab.page.get_by_text(f"Saved {expected.height} rows to payments.csv.")).to_be_visible()
        case _:
            tab.click({"sort": "amount", "next": "Next"}[control])
    tab.wait_until_idle()
    expect_row_count(tab, expected.height)
    expect(hint).to_be_hidden()
    expect(tab.page.get_by_role("navigation", name="Pages")).to_contain_text("1–")
    assert {row["payment_id"] for row in tab.read_table("Matching rows")} <= set(expected["payment_id"])


def test_invalid_unsubmitted_query_exports_nothing(tab):
    tab.expected_statuses = {400}
    tab.sign_in()
    tab.get_field("Query").fill("amount:(")
    tab.click("Export CSV")
    expect(tab.page.get_by_role("alert")).to_contain_text("from the search before")
    assert not any(request.url.endswith("/export") for request in tab.requests)


def test_page_facets_and_trend_follow_shrinking_table(tab):
    tab.sign_in(at="search/visits")
    expect_row_count(tab, VISITS.height)
    tab.server.project.forget("frequent", column="visitor")
    tab.click("Next")
    expect_row_count(tab, 4)
    expect(tab.page.get_by_role("navigation", name="Pages")).to_have_text("1–4 of 4")
    expect(get_facet(tab, "page").locator("[aria-pressed]")).to_have_text(["help 4"])
    tab.click("2026-03-02: 4 rows")
    expect(tab.get_button("Remove the filter visited_at: 2026-03-02 (Asia/Tokyo)")).to_be_visible()
    expect_row_count(tab, 4)


def test_column_withdrawn_from_role_is_removed_from_open_search(tab):
    tab.expected_statuses = {400, 403}
    directory = tab.server.project.directory
    tab.sign_in("temporary")
    tab.click("shop")
    get_facet(tab, "shop").get_by_role("button", name="north").click()
    expect_row_count(tab, EVENTS.filter(shop="north").height)
    edit_config(directory, '["amount", "shop", "payment_id"]', '["amount", "payment_id"]')
    tab.enter_text("Query", "amount:>100")
    expect_row_count(tab, EVENTS.filter(pl.col("amount") > 100).height)
    expect(tab.page.get_by_text("No longer available: shop.")).to_be_visible()
    expect(get_facet(tab, "shop")).to_have_count(0)

    edit_config(directory, '["search", "read_audit"]', '["read_audit"]')
    tab.get_field("Query").press("Enter")
    expect(tab.get_heading("Audit log")).to_be_visible()
    expect(tab.get_link("Search")).to_have_count(0)


@pytest.mark.parametrize(
    ("address", "heading"),
    [("statistics/999", "No release 999"), ("search/x", "No table x"), ("decisions/x", "No live model x")],
)
def test_unknown_address_shows_no_other_data(tab, address, heading):
    tab.sign_in(at=address)
    expect(tab.get_heading(heading)).to_be_visible()
    expect(tab.page.get_by_role("table")).to_have_count(0)
