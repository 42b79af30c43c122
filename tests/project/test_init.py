import json
import stat
import tomllib

import polars as pl
import pytest
from faker import Faker

from hushlake import HushlakeError, Project
from hushlake.config.loading import parse
from hushlake.project.init import init
from tests.project.projects import dump_directory


def generate_glue_table(row_count):
    fake = Faker()
    fake.seed_instance(7)
    generators = [
        *(fake.first_name, fake.last_name, fake.ssn, fake.street_address, fake.postcode, fake.country),
        *(fake.domain_name, fake.credit_card_number, fake.credit_card_provider, fake.currency_code),
        *(lambda: fake.random_int(1, 99_999) / 100, fake.date, fake.phone_number, fake.email, fake.ipv4),
    ]
    return pl.DataFrame(
        {f"c{n}": [generate() for _ in range(row_count)] for n, generate in enumerate(generators)}
    )


@pytest.mark.parametrize("header", [True, False])
def test_exactly_nine_pii_columns_are_masked_without_column_names(tmp_path, header):
    table = generate_glue_table(300)
    table.write_csv(tmp_path / "raw.csv", include_header=header)
    init(tmp_path, str(tmp_path / "raw.csv"))
    project = Project.open(tmp_path)
    project.run()
    lake = project.scan().collect()
    personal = [f"c{n}" for n in (0, 1, 2, 3, 4, 7, 12, 13, 14)]
    assert [name for name, column in project.config.tables["raw"].columns.items() if column.pii] == personal
    assert not any((lake[name] == table[name]).any() for name in personal)
    other_columns = [name for name in table.columns if name not in personal]
    assert lake.select(other_columns).cast({"c11": pl.String}).equals(table.select(other_columns))


def test_codes_that_are_also_first_names_are_kept(tmp_path):
    table = pl.DataFrame({"a": ["USD", "BOB", "CHF"] * 4, "b": ["JFK", "KIM", "SAM", "LHR"] * 3})
    table.write_csv(tmp_path / "raw.csv")
    init(tmp_path, str(tmp_path / "raw.csv"))
    project = Project.open(tmp_path)
    project.run()
    assert project.scan().select("a", "b").collect().equals(table)


@pytest.mark.slow
def test_chinook_customer_pii_is_masked(public_data, cli, tmp_path):
    source = public_data / "tables" / "chinook_customer.csv"
    cli("init", source)
    assert "59 new rows" in cli("run").stdout
    assert json.loads(cli("status", "--json").stdout)["tables"]["chinook_customer"]["rows"] == 59
    stored = dump_directory(tmp_path / "lake") + (tmp_path / "hushlake.toml").read_text()
    raw = pl.read_csv(source, infer_schema=False)
    kept = " ".join(
        raw.select(pl.concat_str("City", "Country", "Company", separator=" ", ignore_nulls=True)).to_series()
    )
    for name in ("FirstName", "LastName", "Address", "Phone", "Fax", "Email"):
        assert not [v for v in raw[name].drop_nulls() if len(v) > 3 and v in stored and v not in kept]


def test_init_creates_private_gitignored_key_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("user_id,at,n\n007,2024-01-02 10:00,1\n7,2024-01-03 11:00,2\n")
    (tmp_path / "My Orders.csv").write_text("buyer,total\n7,1.5\n")
    key = init(tmp_path, "a.csv").new_key
    secret = key.read_text()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600 and ".hushlake/" in (tmp_path / ".gitignore").read_text()
    assert init(tmp_path, "My Orders.csv", person="buyer").new_key is None and key.read_text() == secret
    tables = tomllib.loads((tmp_path / "hushlake.toml").read_text())["tables"]
    assert (tables["a"]["person"], tables["a"]["time"], list(tables)) == ("user_id", "at", ["a", "my_orders"])

    project = Project.open(tmp_path)
    project.run()
    zeros, seven = project.scan("a").collect()["user_id"]
    assert zeros != seven == project.scan("my_orders").collect()["buyer"][0]


def test_project_directory_can_be_source(tmp_path):
    (tmp_path / "a.csv").write_text("size,n\nXL,1\n")
    init(tmp_path, str(tmp_path), name="t")
    for _ in range(2):
        Project.open(tmp_path).run()
    assert Project.open(tmp_path).scan().collect().rows() == [("XL", 1)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n1,2\n", {"person": "c"}, "no column 'c'"),
        ("day,n\n03/04/2024,1\n", {}, "date.order"),
        ("", {}, "no rows"),
    ],
)
def test_failed_init_writes_nothing(tmp_path, content, options, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(HushlakeError, match=message):
        init(tmp_path, str(tmp_path / "a.csv"), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2", "newer hushlake"),
        ("version = ", "not valid TOML"),
        (
            'version = 1\n[tables.t.columns]\na = { acton = "redact" }',
            "tables.t.columns.a.*Did you mean 'action'",
        ),
        ('version = 1\n[tables."../x"]', "a name is lower-case"),
        ('version = 1\n[tables.t]\ntimezone = "Mars"', "no time zone"),
    ],
)
def test_invalid_setting_is_reported(text, message):
    with pytest.raises(HushlakeError, match=message):
        parse(text)


def test_cities_are_not_detected_as_names(tmp_path):
    towns = ["Charlotte", "Florence", "Paris", "Sydney", "Victoria", "Madison", "Oslo"]
    (tmp_path / "a.csv").write_text("city,n\n" + "".join(f"{town},1\n" for town in towns))
    project = Project.init(tmp_path / "a.csv", tmp_path)
    project.run()
    assert project.scan().collect()["city"].to_list() == towns
    assert project.run()[0].rows == 0


@pytest.mark.parametrize(("role", "message"), [("time", "cannot be the time"), ("id", "does not name each")])
def test_invalid_time_or_id_column_is_rejected(tmp_path, role, message):
    (tmp_path / "a.csv").write_text(
        "member,n\n" + "".join(f"{('yes', 'no')[n % 2]},{n}\n" for n in range(30))
    )
    with pytest.raises(HushlakeError, match=message):
        Project.init(tmp_path / "a.csv", tmp_path, **{role: "member"})
    assert Project.init(tmp_path / "a.csv", tmp_path).get_table_config("a").person is None


def test_init_explains_inferred_column_type(tmp_path):
    rows = [f"{n}.5,00{n},shop {n}" for n in range(30)]
    (tmp_path / "t.csv").write_text("\n".join(["amount,code,shop", *rows, "about 3,007,shop"]))
    reasons = init(tmp_path, str(tmp_path / "t.csv"), name="one").tables["one"].reasons
    assert reasons["amount"] == "1 of 31 values do not fit this type, and their rows will be rejected"
    (tmp_path / "t.csv").write_text("\n".join(["amount,code,shop", *rows, *["about 3,007,shop"] * 2]))
    reasons = init(tmp_path, str(tmp_path / "t.csv"), name="two").tables["two"].reasons
    assert reasons["amount"].startswith("numbers but for 2 of 32 values")
    assert (reasons["code"], reasons["shop"]) == ("", "")
