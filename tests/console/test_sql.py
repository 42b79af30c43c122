import pytest
from playwright.sync_api import expect

from tests.console.site import MARKUP
from tests.console.test_statistics import get_spent_epsilon

pytestmark = [pytest.mark.slow, pytest.mark.server]


def test_sql_editor_explains_a_refusal_and_spends_only_after_confirmation(tab):
    spent = get_spent_epsilon(tab)
    tab.expected_statuses = {400, 403}
    tab.sign_in("analyst", "statistics")
    tab.get_link("SQL query").click()
    for sql, reason in (
        ("SELECT sum(amount) FROM payments", "There is no column 'amount'"),
        ("SELECT count(*) FROM payments a JOIN payments b USING (shop)", "would mix people"),
    ):
        tab.get_field("SQL").fill(sql)
        tab.click("Check query")
        expect(tab.page.get_by_role("alert")).to_contain_text(reason)

    alias = MARKUP.replace('"', '""')
    sql = f"SELECT shop, count(*) AS \"{alias}\"\nFROM payments\nWHERE shop IN ('north', 'none')\nGROUP BY 1"
    tab.get_field("SQL").fill(sql)
    tab.get_field("Epsilon").fill("0.05")
    tab.get_field("SQL").press("Control+Enter")
    expect(tab.page.get_by_text("2, all public")).to_be_visible()
    assert get_spent_epsilon(tab) == spent
    tab.click("Run…")
    tab.click("Spend ε 0.05")
    rows = tab.read_table("Released values")
    assert [row["shop"] for row in rows] == ["none", "north"]
    assert MARKUP in rows[0]
    tab.click("Check query")
    expect(tab.page.get_by_text("it costs nothing")).to_be_visible()
    assert get_spent_epsilon(tab) <= spent + 0.05 + 1e-9
