import csv
import io

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.console.site import EVENTS, FORMULA, KINDS, MARKUP, MARKUP_COLUMN, MAX_INT64

pytestmark = [pytest.mark.slow, pytest.mark.server]


def expect_row_count(tab, row_count):
    expect(tab.get_heading(f"{row_count:,} row{'s' * (row_count != 1)}")).to_be_visible()


def get_facet(tab, name):
    return tab.page.get_by_role("region", name=name, exact=True)


def test_query_facet_and_day_filters_combine(tab):
    tab.sign_in()
    expect_row_count(tab, EVENTS.height)
    tab.page.keyboard.press("/")
    expect(tab.get_field("Query")).to_be_focused()
    tab.enter_text("Query", "amount:<20 OR amount:>100")
    expected = EVENTS.filter(~pl.col("amount").is_between(20, 100))
    north = expected.filter(shop="north")
    tab.click(f"north {north.height}")
    expect_row_count(tab, north.height)
    days = north["paid_at"].dt.date()
    tab.page.get_by_role("group", name="Rows per day").get_by_role("button").first.press("End")
    tab.page.keyboard.press("Enter")
    expect_row_count(tab, (days == days.max()).sum())
    tab.click(f"Remove the filter paid_at: {days.max()} (UTC)")
    tab.click("Remove the filter shop: north")
    expect_row_count(tab, expected.height)


def test_sorting_and_paging_keep_focus(tab):
    amounts = EVENTS["amount"].sort().to_list()

    def read_amounts():
        return [float(row["amount"]) for row in tab.read_table("Matching rows")]

    tab.sign_in()
    tab.click("amount")
    assert read_amounts() == amounts[:25]
    tab.click("Next")
    assert read_amounts() == amounts[25:50]
    expect(tab.get_button("Next")).to_be_focused()
    tab.click("amount")
    assert read_amounts() == amounts[::-1][:25]


def test_raw_value_matches_pseudonym_and_is_not_stored(tab):
    card = EVENTS["card"][0]
    tab.sign_in()
    tab.enter_text("Query", f"card:{card}")
    expect_row_count(tab, EVENTS.filter(card=card).height)
    browser_state = tab.page.evaluate(
        "JSON.stringify([location.href, history.state, sessionStorage, localStorage])"
    )
    assert str(card) not in browser_state + "".join(request.url for request in tab.requests)


def test_invalid_query_empty_result_and_syntax_help(tab):
    tab.expected_statuses = {400}
    tab.sign_in()
    tab.enter_text("Query", "amount:(")
    expect(tab.page.get_by_role("alert")).to_contain_text("from the search before")
    tab.enter_text("Query", "shop:nowhere")
    expect(tab.get_heading("No rows match")).to_be_visible()
    expect(tab.page.get_by_role("alert")).to_have_count(0)
    tab.click("Syntax")
    assert {"Write": "status:=paid", "To find": "That whole value, exactly"} in tab.read_table("Examples")


def test_cell_is_decrypted_only_on_request(tab):
    tab.sign_in()
    tab.enter_text("Query", f"payment_id:={EVENTS['payment_id'][7]}")
    tab.click("Open row 1")
    expect(tab.page.get_by_text("user7@example.org")).to_have_count(0)
    tab.click("Decrypt email")
    expect(tab.page.get_by_text("user7@example.org")).to_be_visible()


def test_edge_case_names_and_values_render_verbatim(tab):
    tab.sign_in(at="search/odd")
    assert "__proto__" not in tab.read_table("Matching rows")[0]
    tab.get_field("Show 1 redacted column").check()
    rows = tab.read_table("Matching rows")
    assert {row[MARKUP_COLUMN] for row in rows} == {kind or "null" for kind in KINDS}
    assert {row["n"] for row in rows} == {str(MAX_INT64), str(MAX_INT64 - 1), "-5", "0"}
    assert {row["__proto__"] for row in rows} == {"*" * 10}
    expect(tab.page.get_by_role("group", name="Rows per month").get_by_role("button")).to_have_count(12)
    tab.click(f"Open row {[row[MARKUP_COLUMN] for row in rows].index(MARKUP) + 1}")
    expect(tab.page.get_by_role("dialog")).to_contain_text(MARKUP)
    expect(tab.page.locator("main img, main b")).to_have_count(0)


def test_edge_case_facet_values_filter_rows(tab):
    tab.sign_in(at="search/odd")
    for label in (MARKUP, KINDS[2], "(no value)", MAX_INT64):
        tab.click(f"{label} 10")
        expect_row_count(tab, 10)
        tab.click(f"{label} 10")
    expect_row_count(tab, 40)
    tab.click("Remove the facet n")
    expect(get_facet(tab, "n")).to_have_count(0)
    tab.get_field("Add a facet").select_option("seen")
    get_facet(tab, "seen").get_by_role("button", pressed=False, name="2021-12-24").click()
    expect_row_count(tab, 20)


def test_export_has_all_matches_and_escapes_formulas(tab):
    tab.sign_in(at="search/odd")
    tab.enter_text("Query", "NOT n:0")
    rows = list(csv.DictReader(io.StringIO(tab.download("Export CSV").decode("utf-8-sig"))))
    assert len(rows) == 30
    assert {row[MARKUP_COLUMN] for row in rows} == {MARKUP, f"'{FORMULA}", KINDS[2]}
    assert str(MAX_INT64) in {row["n"] for row in rows}
