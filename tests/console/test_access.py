import pytest
from playwright.sync_api import Error, expect

from hushlake.governance import tokens

pytestmark = [pytest.mark.slow, pytest.mark.server]
VIEWS = ["Search", "Decisions", "Statistics", "Catalog", "Audit log"]


def test_sign_in_and_sign_out(tab):
    tab.expected_statuses = {401}
    tab.submit("wrong")
    expect(tab.page.get_by_role("alert")).to_contain_text("not valid")
    tab.enter_text("Token", "not a tökén €")
    expect(tab.page.get_by_role("alert")).to_contain_text("not a token")
    tab.enter_text("Token", f" {tab.server.token('reader')} ")
    tab.page.reload()
    tab.click("Sign out")
    expect(tab.get_heading("Sign in")).to_be_visible()
    assert tab.page.evaluate("sessionStorage.length + localStorage.length + document.cookie.length") == 0


def test_revoked_token_returns_to_sign_in(tab):
    tab.expected_statuses = {401}
    project = tab.server.project
    tab.submit(tokens.issue_token(project, "leaver", "owner").to_bearer(project.key), "catalog")
    expect(tab.get_heading("payments")).to_be_visible()
    tokens.revoke_token(project, "leaver")
    tab.get_link("Audit log").click()
    expect(tab.page.get_by_role("alert")).to_contain_text("no longer valid")
    expect(tab.page.get_by_role("table")).to_have_count(0)


@pytest.mark.parametrize(
    ("role", "views", "landing"),
    [
        ("support", ["Search", "Decisions"], "Search"),
        ("analyst", ["Statistics", "Catalog"], "Private statistics"),
        ("nothing", [], "This role has nothing to see here"),
    ],
)
def test_role_sees_only_permitted_views(tab, role, views, landing):
    tab.sign_in(role, "audit")
    expect(tab.page.get_by_role("navigation", name="Views").get_by_role("link")).to_have_text(views)
    expect(tab.get_heading(landing)).to_be_visible()


def test_role_sees_only_permitted_columns_and_features(tab):
    tab.sign_in("support")
    assert set(tab.read_table("Matching rows")[0]) == {"Open", "paid_at", "shop", "email"}
    tab.click("Open row 1")
    expect(tab.page.get_by_role("dialog").get_by_role("button")).to_have_count(1)  # Close, and no Decrypt.
    tab.page.keyboard.press("Escape")
    tab.get_link("Decisions").click()
    expect(tab.page.get_by_text("Your role may not see 3 more features.")).to_be_visible()
    assert set(tab.read_table("Decisions")[0]) == {"Verdict", "Score", "paid_at"}


def test_role_without_spend_right_has_no_release_controls(tab):
    tab.sign_in("reader", "statistics/new")
    expect(tab.get_heading("Privacy budget")).to_be_visible()
    expect(tab.get_link("New release")).to_have_count(0)
    expect(tab.get_button("Review spend")).to_have_count(0)


def test_content_security_policy_blocks_html_injection(tab):
    policy = tab.page.goto(tab.server.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    with pytest.raises(Error, match="TrustedHTML"):
        tab.page.evaluate("document.body.innerHTML = '<b>text</b>'")
    tab.errors[:] = [error for error in tab.errors if "TrustedHTML" not in error]
    assert tab.server.client(None).get("/console/__init__.py").status_code == 404


def test_views_fit_mobile_width_and_label_controls(tab):
    unnamed = """() => [...document.querySelectorAll("button, a, input, select, textarea")]
        .filter(e => !(e.ariaLabel || e.labels?.length || (e.matches("button, a") && e.textContent)))
        .map(e => e.outerHTML)"""
    tab.page.set_viewport_size({"width": 360, "height": 700})
    tab.sign_in(at="search/odd")
    for view in [None, *VIEWS[3:], *VIEWS[1:3], "New release"]:
        if view:
            tab.get_link(view).click()
            expect(tab.page.locator("h1")).to_contain_text(view, ignore_case=True)
            tab.wait_until_idle()
        expect(tab.page.locator("h1")).to_be_focused()
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 360, view
        assert tab.page.evaluate(unnamed) == []


def test_theme_follows_system_until_toggled(tab):
    def is_dark():
        return tab.page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    tab.page.emulate_media(color_scheme="dark")
    tab.sign_in("nothing")
    assert is_dark()
    tab.click("Switch between light and dark")
    tab.page.reload()
    assert not is_dark()
