import pytest
from playwright.sync_api import expect

from hushlake.scoring import decision_log
from tests.console.site import MARKUP_COLUMN

pytestmark = [pytest.mark.slow, pytest.mark.server]


def test_catalog_shows_pii_type_and_action(tab):
    tab.sign_in(at="catalog")
    columns = {
        row["Column"]: (row["Personal data"], row["Treatment"])
        for row in tab.read_table("Columns of payments")
    }
    assert columns["card person"] == ("CARD", "Pseudonym")
    assert columns["email"] == ("EMAIL", "Encrypted")
    assert columns["amount"] == ("–", "Scanned")
    assert MARKUP_COLUMN in [row["Column"] for row in tab.read_table("Columns of odd")]
    tab.get_link("Search this table").nth(1).click()
    expect(tab.get_heading("40 rows")).to_be_visible()


def test_decisions_are_listed_and_explained(tab):
    project = tab.server.project
    log = decision_log.scan_decisions(project, "fraud").collect().reverse()
    flagged = log.filter("flagged").head(15)
    tab.sign_in(at="decisions")
    assert [row["payment_id"] for row in tab.read_table("Decisions")] == flagged["payment_id"].to_list()
    expect(tab.get_heading("Why it was flagged")).to_be_visible()
    tab.click("Passed")
    event = log.filter(flagged=False)["event"][1]
    tab.get_button(f"Explain {event}").press("Enter")
    expect(tab.page.get_by_text(event, exact=True)).to_be_visible()
    expect(tab.get_heading("Why it passed")).to_be_visible()
    contributions = decision_log.explain(project, "fraud", event)
    reasons = [text.splitlines() for text in tab.page.get_by_role("listitem").all_inner_texts()]
    assert [reason[0] for reason in reasons] == contributions["feature"].to_list()
    assert [float(reason[-1]) for reason in reasons] == pytest.approx(
        contributions["contribution"].to_list(), abs=0.006
    )


def test_the_audit_log_is_filtered(tab):
    assert tab.server.client("nothing").get("/v1/catalog").status_code == 403
    tab.sign_in(at="audit")
    tab.enter_text("Action", "token issue")
    assert {row["Action"] for row in tab.read_table("Audit entries")} == {"token issue"}
    actions = tab.get_field("Action").evaluate("input => [...input.list.options].map(option => option.value)")
    assert {"release", "run", "token issue", "train"} <= set(actions)
    tab.enter_text("Last day (UTC)", "2020-01-01")
    expect(tab.get_heading("No entries match")).to_be_visible()
    tab.click("Clear")
    tab.enter_text("Table", "payments")
    tab.enter_text("Action", "release")
    assert {row["Table"] for row in tab.read_table("Audit entries")} == {"payments"}
    tab.enter_text("Who", "<b>nobody</b>")
    expect(tab.get_heading("No entries match")).to_be_visible()
    tab.click("Clear")
    tab.get_field("Outcome").select_option("Refused")
    tab.wait_until_idle()
    tab.get_button("nothing").first.click()
    tab.wait_until_idle()
    assert {(row["Who"], row["Outcome"]) for row in tab.read_table("Audit entries")} == {
        ("nothing", "Refused")
    }


def test_failed_view_shows_error_and_retries(tab):
    tab.sign_in(at="audit")
    tab.page.context.set_offline(True)
    tab.get_link("Catalog").click()
    expect(tab.page.get_by_role("alert")).to_contain_text("The server did not answer")
    tab.page.context.set_offline(False)
    tab.click("Try again")
    expect(tab.get_heading("payments")).to_be_visible()
    tab.errors[:] = [error for error in tab.errors if "ERR_INTERNET_DISCONNECTED" not in error]
