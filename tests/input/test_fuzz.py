"""Corrupt input gives a result or a `HushlakeError`. Set HUSHLAKE_FUZZ=5000 for a long run."""

import datetime as dt
import io
import os
import re
import tempfile
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushlake import HushlakeError, dp, pii, search
from hushlake.config import loading
from hushlake.dp.metrics import parse_metric
from hushlake.features import FeatureSet
from hushlake.lake.journal import Journal, read_records
from hushlake.search.parser import parse
from hushlake.tables import ColumnType, apply_types, infer_types, read, row_expression
from tests.search.tables import add_position_columns

ROWS = pl.DataFrame(
    {
        "who": ["a", "b", None],
        "n": [1, -(2**63), 2**63 - 1],
        "x": [0.5, float("nan"), 1e308],
        "t": pl.Series([0, 10**15, None], dtype=pl.Datetime("us", "UTC")),
        "d": [dt.date(1, 1, 1), dt.date(2024, 2, 29), dt.date(9999, 12, 31)],
        "ok": [True, False, None],
        "j": ['{"a":[1,"é"]}', "[", ""],
    }
)
EDGE_CASE_TOKENS = [
    *"\"'()[]{}*^$\\,;:.-+=<>|%_#?@/ \t\n\r\0é٣²ß\ufeff\U0001f600",
    *("", "0", "-1", "0.5", "1e999", "nan", "inf", "9" * 19, "9" * 40, "9" * 5000, "''", "[]", "{}", "NULL"),
]


def mutate_samples(samples):
    """Return a strategy that replaces a few tokens of a sample with edge cases or other samples' tokens."""
    token_lists = [re.findall(r"\w+|\s+|.", sample) for sample in samples]
    words = st.sampled_from(EDGE_CASE_TOKENS) | st.sampled_from(
        sorted({word for tokens in token_lists for word in tokens})
    )

    @st.composite
    def draw_mutation(draw):
        parts = list(draw(st.sampled_from(token_lists)))
        for _ in range(draw(st.integers(1, 3))):
            offset = draw(st.integers(0, len(parts)))
            parts[offset : offset + draw(st.sampled_from([1, 1, 0, 2, 4]))] = [draw(words)]
        return "".join(parts)

    return draw_mutation()


def read_bytes(data):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "table").write_bytes(data)
        read(directory, on_bad_row=lambda *_: None)


def read_file(text):
    read_bytes(text.encode())


@cache
def build_workbook_parts():
    book = io.BytesIO()
    pl.DataFrame({"id": [1, 2], "name": ["a", "b"], "x": [0.5, None]}).write_excel(book)
    with zipfile.ZipFile(book) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def read_sheet(rows):
    book, text = io.BytesIO(), f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    with zipfile.ZipFile(book, "w") as archive:
        for name, content in (build_workbook_parts() | {"xl/worksheets/sheet1.xml": text}).items():
            archive.writestr(name, content)
    read_bytes(book.getvalue())


def convert_cells(text):
    frame = pl.DataFrame({"cell": text.split("|")})
    for kind in ("int", "float", "date", "time", "timestamp"):
        apply_types(frame, {"cell": ColumnType(kind)}, "Europe/Paris")
    apply_types(frame, infer_types(frame))
    apply_types(frame, infer_types(frame, types={"cell": "timestamp"}), "Asia/Tehran")


def evaluate_row_sql(text):
    ROWS.select(row_expression(text, ROWS.schema, "Europe/Paris"))


def check_window_sql(text):
    FeatureSet.from_sql(text).check(ROWS.schema)


def run_search(text):
    rows = add_position_columns(ROWS)
    search.Embedded(rows.lazy()).search(parse(text, search.Fields.of(rows.schema, json=["j"])))


def build_metric_query(text):
    dp.Query(metrics=[parse_metric(text)])


def apply_mask_action(text):
    pii.Masker(pii.Policy({"who": pii.Rule(text)}), "a key that only tests use")(ROWS.select("who"))


WINDOW = "PARTITION BY who ORDER BY t"
TARGETS = {
    read_file: [
        'Report\n\nid;name;spent\n1;"a ""b""";1,5\n2;é;\n3;"x\ny";2\nTotal;;3,5\n',
        "sep=,\r\nid,day,\r\n,EUR,\r\n1,2024-01-31,\r\n2,'=1,\r\nid,day,\r\n",
        "a\tb\n1\t2\n",
        '{"a": 1, "b": {"c": [1, 2.5, null]}}\n{"a": "\\u00e9", "b": {"c": [{"d": true}]}, "A": []}\n',
        '[{"a": [[1], []], "b": {"x": {}}},\n {"a": null, "b": {"x": {"y": 1}}}]',
        '{"Records": [{"a": 1}, {"a": 2}]}',
    ],
    read_sheet: [
        '<row r="1"><c r="A1" t="s"><v>0</v></c><c r="B1" t="inlineStr"><is><t>day</t></is></c></row>'
        '<row r="2"><c r="A2"><v>1.5</v></c><c r="B2" t="d"><v>2024-01-31</v></c></row>'
        '<row r="3"><c r="A3" t="b"><v>1</v></c><c r="C3" t="e"><v>#N/A</v></c></row>'
    ],
    convert_cells: [
        "1.234,5|($5.00)|1e3|1 234",
        "2024-01-31T09:30:00.123+02:00|2024-03-31 02:30",
        "31/01/2024 9:30 PM|1/2/24",
        "January 31st, 2024|9:30AM|17:45:01",
        "1704067200|45296.5",
    ],
    evaluate_row_sql: [
        "CASE WHEN n BETWEEN 1 AND 2 OR who IN ('a', 'b') THEN round(x, 2) ELSE n // 2 % 3 END",
        "lpad(substr(who, 1, 2), 5, '0') || split_part(j, ',', 1) || left(who, 1)",
        "regexp_extract(who, '(a)+', 1) LIKE 'a%' ESCAPE '!' AND regexp_replace(j, 'a', '\\1', 'g') = ''",
        "date_diff('day', d, t + INTERVAL 3 MONTH) + EXTRACT(hour FROM t AT TIME ZONE 'Asia/Tokyo')",
        "strftime(time_bucket(INTERVAL '15 minutes', date_trunc('week', t)), '%Y-%m-%d %H')",
        "coalesce(strptime(who, '%d/%m/%Y'), to_timestamp(x), make_date(n, 1, 2), DATE '2024-01-01')",
        "CAST(x AS DECIMAL(5, 2)) + j.a[1]::INT + log(2, n) + if(ok IS NOT TRUE, least(n, 1), -x)",
    ],
    check_window_sql: [
        f"SELECT *, SUM(x) FILTER (WHERE ok) OVER w AS s, s / 2 AS h FROM p WINDOW w AS ({WINDOW} "
        "RANGE BETWEEN INTERVAL '10' MINUTE PRECEDING AND CURRENT ROW EXCLUDE CURRENT ROW);",
        f"SELECT LAG(p.n, 2, 0) OVER ({WINDOW}), COUNT(DISTINCT j) OVER ({WINDOW} ROWS 5 PRECEDING) FROM p",
        f"SELECT COUNT_IF(n > 1) OVER ({WINDOW} RANGE INTERVAL 1 DAY + INTERVAL '2 h' PRECEDING) c FROM p",
    ],
    run_search: [
        'who:a* AND NOT (n:>5 OR x:[0.5 TO *}) "a b" -ok:true',
        "t:>=2024-01-31T09:30 d:[2024-01 TO 2024] j.a:<3 who:=b 12.5 j:*",
    ],
    build_metric_query: [
        "sum:x:0:500",
        "p90:x:-1.5:5",
        "histogram:x:0:10",
        "count",
        "distinct:who",
        "mean:n",
    ],
    apply_mask_action: [
        "partial:4",
        "redact:x",
        "generalise:band:10",
        "generalise:month",
        "pseudonym",
        "spans:things",
    ],
    loading.parse: [
        'version = 1\nbudget = { epsilon = 3, delta = 1e-5 }\nonline_store = "redis://[::1]:1"\n'
        '[tables.a]\nsource = "kafka://h:1/t"\ntime = "t"\nretention = "30d"\nlateness = "999999 w"\n'
        'timezone = "UTC"\nencoding = "cp1252"\nseparator = ";"\ncolumns.x = { from = "c1" }\n',
        'version = 1\n[groups.g]\nid = "a"\ntime = "t"\nttl = "1h"\ncolumns = { n = "int" }\n'
        '[releases.r]\nby = "a"\nepsilon = 1\nevery = "day"\nstart = 2026-01-01\n'
        '[roles.s]\nrights = ["score"]\ngroups = { g = ["n"] }\n',
    ],
}
EXAMPLES = settings(max_examples=int(os.environ.get("HUSHLAKE_FUZZ", "15")))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
def test_parser_succeeds_or_raises_hushlake_error(target):
    for sample in TARGETS[target]:
        target(sample)

    @EXAMPLES
    @given(mutate_samples(TARGETS[target]))
    def run_target(text):
        with suppress(HushlakeError):
            target(text)

    run_target()


@EXAMPLES
@given(st.integers(0, 200), st.binary(max_size=9), st.booleans())
def test_corrupt_journal_yields_only_written_records(tmp_path_factory, offset, noise, is_truncated):
    journal, records = Journal(tmp_path_factory.mktemp("journal"), 0), [b"first", b"\0second", b"third" * 9]
    for record in records:
        journal.append(record)
    journal.seal()
    (path,) = journal.directory.glob("*.log")
    content = path.read_bytes()
    path.write_bytes(content[:offset] + noise + (b"" if is_truncated else content[offset + len(noise) :]))
    with suppress(HushlakeError):
        recovered = list(read_records(path))
        assert recovered == records[: len(recovered)]
