"""`forget` erases no other person's rows, and erased rows are not reloaded after a configuration change."""

import re
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from hushlake.errors import HushlakeError
from tests.governance.support import (
    ANN,
    ANN_SECOND_CARD,
    BOB,
    HEADER,
    ROWS,
    SHOP_CONFIG,
    create_shop_project,
    get_pseudonym,
    get_stored_ids,
    invoke_cli,
)
from tests.project.projects import create_project, dump_directory, edit_config, write_source_file

ORDERS = """
[tables.orders]
source = "in"
person = "customer"
[tables.orders.columns]
id = { type = "text", action = "keep" }
customer = { type = "text", action = "pseudonym" }
number = { type = "text", action = "pseudonym" }
email = { type = "text", pii = "EMAIL", action = "pseudonym" }
"""


def create_orders_project(directory, rows):
    names = ("id", "customer", "number", "email")
    lines = (",".join(f'"{n}":"{v}"' for n, v in zip(names, row.split(","), strict=True)) for row in rows)
    project = create_project(directory, ORDERS, {"a.jsonl": "".join(f"{{{line}}}\n" for line in lines)})
    project.run()
    return project


def test_customer_id_does_not_match_equal_order_number(tmp_path):
    project = create_orders_project(
        tmp_path, ["a,k7,k1,a@example.com", "b,k8,k7,b@example.com", "c,9,42,c@example.com"]
    )
    receipt = project.forget("k7")
    assert any("number" in note for note in receipt.notes)
    assert project.forget("k7").unmatched == 1
    with pytest.raises(HushlakeError, match="--column"):
        project.forget("42")
    assert get_stored_ids(project, "orders") == ["b", "c"]
    project.forget("42", column="number")
    assert get_stored_ids(project, "orders") == ["b"]


def test_redacted_value_is_not_reported_as_erased(tmp_path):
    settings = SHOP_CONFIG.format(more="").replace(
        '"EMAIL", action = "pseudonym"', '"EMAIL", action = "redact"'
    )
    project = create_project(tmp_path, settings, {"payments/a.csv": HEADER + ROWS})
    project.run()
    assert project.forget("ann@example.com", column="card").unmatched == 1
    with pytest.raises(HushlakeError, match=r"Nothing was erased.*payments\.email") as raised:
        project.forget([BOB, "ann@example.com"])
    assert "ann@" not in str(raised.value) + dump_directory(project.lake)
    output = invoke_cli(tmp_path, "forget", "nickname7").stdout
    assert "keeps their rows" in output
    assert "is left in the lake" not in output
    assert get_stored_ids(project) == ["e1", "e2", "e3", "e4"]
    assert "of those found is left" in invoke_cli(tmp_path, "forget", "nickname7", BOB).stdout


@pytest.mark.parametrize(("placeholder", "count"), [("0", 12), ("0", 2), ("-1", 5), ("Guest", 2), ("", 2)])
def test_placeholder_person_id_is_not_followed(tmp_path, placeholder, count):
    project = create_orders_project(
        tmp_path, [f"g{n},{placeholder},o{n},user{n}@example.com" for n in range(count)]
    )
    project.forget("user0@example.com")
    assert get_stored_ids(project, "orders") == [f"g{n}" for n in range(1, count)]


@pytest.mark.parametrize(
    ("table_settings", "old", "new"),
    [
        ('id = "id"', 'id = { type = "text", action = "keep"', 'id = { type = "text", action = "pseudonym"'),
        ("", 'person = "card"', 'person = "card"\nid = "id"'),
    ],
)
def test_erased_events_without_time_stay_erased_after_id_change(tmp_path, table_settings, old, new):
    settings = SHOP_CONFIG.format(more=table_settings).replace('time = "at"\n', "")
    project = create_project(tmp_path, settings, {"payments/a.csv": HEADER + ROWS})
    project.run()
    project.forget(ANN)
    project = edit_config(tmp_path, old, new)
    project.rebuild()
    write_source_file(tmp_path, "payments/again.csv", HEADER + ROWS.splitlines()[0])
    project.run()
    assert get_pseudonym(project, ANN) not in dump_directory(project.lake)
    write_source_file(tmp_path, "payments/new.csv", HEADER + ROWS.splitlines()[0].replace("e1", "e8"))
    project.run()
    assert len(get_stored_ids(project)) == (4 if table_settings else 3)


def test_late_mentions_and_labels_of_erased_person_are_removed(tmp_path):
    sections = (
        'note = { type = "text" }\n[pii]\nactions = { CARD = "pseudonym" }\n'
        '[tables.reports]\nsource = "in/reports"\nid = "id"\ntime = "at"\n'
        '[features.day]\nsql = "day.sql"\n'
        '[models.fraud]\nfeatures = ["day"]\nlabel = "reports"\nlabel_wait = "1d"\n'
    )
    (tmp_path / "in" / "reports").mkdir(parents=True)
    (tmp_path / "day.sql").write_text(
        "SELECT COUNT(*) OVER (PARTITION BY card ORDER BY at RANGE INTERVAL '1' DAY PRECEDING) AS n "
        "FROM payments"
    )
    header = HEADER.replace("\n", ",note\n")
    files = {"payments/a.csv": header + ROWS.replace("\n", ",fine\n")}
    project = create_shop_project(tmp_path, 'id = "id"', sections=sections, files=files)
    project.forget(ANN)
    write_source_file(
        tmp_path, "payments/late.csv", f"{header}e9,{BOB},,,s1,,2023-06-01T10:00:00Z,9,sent to card {ANN}\n"
    )
    write_source_file(tmp_path, "reports/a.csv", "id,at\ne1,2024-02-01T00:00:00Z\ne2,2024-02-01T00:00:00Z\n")
    project.run()
    assert (
        get_stored_ids(project, "reports"),
        get_pseudonym(project, ANN) in dump_directory(project.lake),
    ) == (["e2"], False)


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Etc/GMT+12"])
def test_erasure_date_uses_table_time_zone(tmp_path, zone):
    settings = SHOP_CONFIG.format(more=f'timezone = "{zone}"').replace('"timestamp"', '"date"')
    project = create_project(tmp_path, settings, {"payments/a.csv": f"{HEADER}e1,{ANN},,,s1,,2024-01-01,1\n"})
    project.run()
    today = project.forget(ANN).at.astimezone(ZoneInfo(zone)).date()
    rows = "".join(f"day{n},{ANN},,,s1,,{today + timedelta(n)},1\n" for n in (0, 1))
    write_source_file(tmp_path, "payments/b.csv", HEADER + rows)
    project.run()
    assert get_stored_ids(project) == ["day1"]


@pytest.mark.parametrize("time", ["2023-06-01T10:00:00Z", ""])
def test_encrypted_person_stays_erased_in_another_format(tmp_path, time):
    settings = SHOP_CONFIG.format(more='id = "id"').replace(
        'pii = "CARD" }', 'pii = "CARD", action = "encrypt" }'
    )
    project = create_project(tmp_path, settings, {"payments/a.csv": f"{HEADER}e1,{ANN},,,s1,,{time},1\n"})
    project.run()
    project.forget(ANN)
    write_source_file(
        tmp_path,
        "payments/b.csv",
        f"{HEADER}e1,4111-1111-1111-1111,,,s1,,{time},1\ne2,{BOB},,,s1,,{time},1\n",
    )
    project.run()
    assert get_stored_ids(project) == ["e2"]


def test_encrypted_values_are_erased_in_any_format(tmp_path):
    settings = re.sub(r'((?:EMAIL|CARD)", action = )"pseudonym"', r'\1"encrypt"', SHOP_CONFIG.format(more=""))
    rows = ROWS.replace(f"{ANN_SECOND_CARD},ann@", f"{ANN_SECOND_CARD},ANN@").replace(
        f",{ANN},s1", ",4111 1111 1111 1111,s1"
    )
    notes = {"notes/a.csv": "id,note\nn1,<enc1:junk>\nn2,<enc9:junk>\n"}
    settings += '[tables.notes]\nsource = "in/notes"\ncolumns = { note = { type = "text" } }\n'
    project = create_project(tmp_path, settings, {"payments/a.csv": HEADER + rows, **notes})
    project.run()
    assert project.forget("Ann@example.com").tables[0].mentions == 1
    assert project.decrypt("payments").select("id", "payee").rows() == [("e2", None), ("e4", None)]
