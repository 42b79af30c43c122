import pytest
from playwright.sync_api import expect

from tests.console.site import MARKUP, MARKUP_COLUMN

pytestmark = [pytest.mark.slow, pytest.mark.server]


def get_spent_epsilon(tab):
    return tab.server.client().get("/v1/budget").json()["budget"]["spent"]["epsilon"]


def confirm_release(tab, epsilon):
    tab.click("Release…")
    tab.click(f"Spend ε {epsilon}")


def get_last_query(tab):
    return next(r for r in reversed(tab.requests) if r.method == "POST").post_data_json["question"]


def test_release_shows_intervals_and_chart(tab):
    release = tab.server.project.release("by_shop")
    stored, mark = release.table, " (!)" * ("count" in release.column_warnings)
    tab.sign_in("reader", "statistics/0")
    expect(
        tab.page.get_by_role("img", name=f"Epsilon spent: {get_spent_epsilon(tab):g} of 3")
    ).to_be_visible()
    assert tab.read_table("Released values") == [
        {"shop": shop, "count": f"{count:,}{mark}", "95% interval": f"{low:,} to {high:,}"}
        for shop, count, low, high in stored.rows()
    ]
    expect(tab.page.get_by_role("figure", name="count")).to_contain_text("north")
    assert tab.download("Save chart").startswith(b"\x89PNG")


def test_noise_preview_spends_nothing_until_confirmed(tab):
    before = get_spent_epsilon(tab)
    tab.sign_in("analyst", "statistics/new")
    expect(tab.get_field("Group by").get_by_role("option")).to_have_text(
        ["Nothing: one total", "Hour of paid_at", "Day of paid_at", "shop"]
    )
    tab.get_field("Limit").select_option("given")
    tab.get_field("Most rows per person").fill("10")
    tab.get_field("Epsilon").fill("0.5")
    tab.wait_until_idle()
    margin = float(tab.page.get_by_text("±").inner_text().removeprefix("± "))
    assert margin == pytest.approx(3 * 10 / 0.5, rel=0.1)  # Laplace noise is within 3 scales 95% of the time.
    tab.get_field("Epsilon").press("Enter")
    tab.click("Release…")
    tab.page.keyboard.press("Enter")  # Cancel has the focus.
    expect(tab.page.get_by_role("dialog")).to_have_count(0)
    assert get_spent_epsilon(tab) == before
    tab.click("Release…")
    tab.get_button("Spend ε 0.5").dblclick()
    expect(tab.page.get_by_text("Released, and charged")).to_be_visible()
    assert len(tab.read_table("Released values")) == 1
    assert get_last_query(tab)["max_contributions"] == 10
    assert get_spent_epsilon(tab) == pytest.approx(before + 0.5)


def test_default_contribution_limit_and_markup_keys(tab):
    for price, label, outcome in (
        ("It costs ε 0.25", "Spend ε 0.25", "Released, and charged"),
        ("it costs nothing", "Show the release", "nothing was spent"),
    ):
        if tab.requests:
            tab.get_link("New release").click()
        else:
            tab.sign_in(at="statistics/new")
        tab.get_field("Table").select_option("odd")
        tab.get_field("Group by").select_option(label=MARKUP_COLUMN)
        tab.get_field("Groups to report").fill(f"{MARKUP}\nother\n")
        tab.click("Add a metric")
        tab.get_field("Metric").last.select_option("mean")
        expect(tab.page.get_by_text("Fill in the numbers")).to_be_visible()
        tab.get_field("Highest").last.fill("10")
        expect(tab.page.get_by_text("An estimate, for a limit of 20 rows")).to_be_visible()
        tab.get_field("Only rows where").fill("n > 0")
        tab.wait_until_idle()
        tab.click("Release…")
        for text in (price, "Only where n > 0", f"{MARKUP}, other"):
            expect(tab.page.get_by_role("dialog")).to_contain_text(text)
        tab.click(label)
        expect(tab.page.get_by_text(outcome)).to_be_visible()
        assert "max_contributions" not in get_last_query(tab)
        assert [row[MARKUP_COLUMN] for row in tab.read_table("Released values")] == [MARKUP, "other"]
        expect(tab.page.locator("main img")).to_have_count(0)


def test_invalid_or_over_budget_query_spends_nothing(tab):
    tab.expected_statuses, before = {400}, get_spent_epsilon(tab)
    tab.sign_in("analyst", "statistics/new")
    tab.enter_text("Only rows where", "amount > 10")
    expect(tab.page.get_by_role("alert")).to_contain_text("amount")
    expect(tab.get_button("Release…")).to_have_count(0)
    tab.get_field("Only rows where").clear()
    tab.enter_text("Epsilon", "4")
    expect(tab.page.get_by_text("is left")).to_be_visible()
    confirm_release(tab, 4)
    expect(tab.page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Nothing was spent")
    assert get_spent_epsilon(tab) == before


def test_declared_release_is_reviewed_and_run(tab):
    before = get_spent_epsilon(tab)
    tab.sign_in(at="statistics")
    tab.click("Review spend")
    expect(tab.page.get_by_role("dialog")).to_contain_text("±")
    tab.click("Spend ε 0.125")
    expect(tab.get_heading("spend")).to_be_visible()
    assert get_spent_epsilon(tab) == pytest.approx(before + 0.125)
