"""The project that the console tests display, and a page object for a browser tab."""

import polars as pl
from playwright.sync_api import expect

from tests.project.projects import MODEL, PAYMENTS, SQL, create_project, generate_payments, write_source_file

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
MARKUP_COLUMN = '<i>"kind"</i>'
FORMULA = "=1+1"
MAX_INT64 = 2**63 - 1
KINDS = [MARKUP, FORMULA, 'say "a\\b" OR c', None]
EVENTS = (
    generate_payments(3000)
    .with_row_index()
    .with_columns(
        email=pl.format("user{}@example.org", "index"),
        shop=pl.Series(["north", "south", "east", "north"] * 750),
    )
    .drop("index")
)
EDGE_CASE_ROWS = pl.DataFrame(
    {
        "who": [f"u{n}" for n in range(40)],
        MARKUP_COLUMN: KINDS * 10,
        "n": [MAX_INT64, MAX_INT64 - 1, -5, 0] * 10,
        "__proto__": ["own"] * 40,
        "seen": ["2021-01-05T10:00:00Z", "2021-12-24T10:00:00Z"] * 20,
    }
)
VISITS = pl.DataFrame(
    {
        "visitor": ["frequent"] * 36 + ["occasional"] * 4,
        "page": ["home"] * 36 + ["help"] * 4,
        "visited_at": ["2026-03-01T20:00:00Z"] * 40,
    }
)
SETTINGS = f"""
email = {{ type = "text", pii = "EMAIL", action = "encrypt" }}
shop = {{ type = "text", action = "keep" }}

[tables.odd]
source = "odd"
person = "who"
time = "seen"

[tables.odd.columns]
who = {{ type = "text", action = "pseudonym" }}
'{MARKUP_COLUMN}' = {{ type = "text", action = "keep" }}
n = {{ type = "int", action = "keep" }}
__proto__ = {{ type = "text", pii = "PERSON", action = "redact" }}
seen = {{ type = "timestamp" }}

[tables.visits]
source = "visits.csv"
person = "visitor"
time = "visited_at"
timezone = "Asia/Tokyo"

[releases]
by_shop.table = "payments"
by_shop.by = "shop"
by_shop.public_partitions = ["north", "east"]
by_shop.max_contributions = 5
by_shop.epsilon = 0.25
spend = {{ table = "payments", metrics = ["sum:amount:0:100"], max_contributions = 5, epsilon = 0.125 }}

[roles.nothing]

[roles.support]
rights = ["search", "read_decisions"]
tables = {{ payments = ["paid_at", "shop", "email"] }}

[roles.analyst]
rights = ["catalog", "read_releases", "spend_budget"]
tables = {{ payments = ["shop", "paid_at"] }}

[roles.temporary]
rights = ["search", "read_audit"]
tables = {{ payments = ["amount", "shop", "payment_id"] }}

[roles.reader]
rights = ["read_releases"]
tables = "*"
"""


def create_console_project(directory):
    """Create a project with payments, decisions, a release, and a table of edge-case names and values."""
    (directory / "odd").mkdir(parents=True)
    EDGE_CASE_ROWS.write_csv(directory / "odd" / "odd.csv")
    VISITS.write_csv(directory / "visits.csv")
    (directory / "card.sql").write_text(SQL)
    settings = PAYMENTS.format(id='id = "payment_id"') + SETTINGS + MODEL
    project = create_project(directory, settings, {"history.csv": EVENTS[:2000]})
    project.run()
    project.train("fraud")
    write_source_file(directory, "later.csv", EVENTS[2000:])
    project.run()
    project.release("by_shop")
    return project


class Tab:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self.requests, self.errors = [], []
        self.expected_statuses = set()
        """Chromium logs every failed request as an error. A test lists the statuses it expects."""
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))

    def submit(self, token, at=""):
        self.page.goto(f"{self.server.url}/#/{at}")
        self.enter_text("Token", token)

    def sign_in(self, role="owner", at=""):
        self.submit(self.server.token(role), at)
        expect(self.get_button("Sign out")).to_be_visible()
        self.wait_until_idle()

    def wait_until_idle(self):
        expect(self.page.locator("[aria-busy]")).to_have_count(0)

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def get_link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def get_field(self, label):
        return self.page.get_by_label(label, exact=True)

    def get_heading(self, name):
        return self.page.get_by_role("heading", name=name, exact=True)

    def click(self, name):
        self.get_button(name).click()
        self.wait_until_idle()

    def enter_text(self, label, text):
        self.get_field(label).fill(text)
        self.get_field(label).press("Enter")
        self.wait_until_idle()

    def read_table(self, label):
        """Return the text of the table `label` as one dict per row."""
        table = self.page.get_by_role("table", name=label, exact=True)
        expect(table).to_be_visible()
        names, *lines = table.evaluate("t => [...t.rows].map(r => [...r.cells].map(c => c.textContent))")
        return [dict(zip(names, line, strict=True)) for line in lines]

    def download(self, name):
        with self.page.expect_download() as download:
            self.get_button(name).click()
        return download.value.path().read_bytes()
