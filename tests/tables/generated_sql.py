"""Random row expressions with extreme literals, and a table of extreme cells to evaluate them on."""

import json
import random
import re
from decimal import Decimal

import polars as pl

TEXTS = [
    *[
        "",
        " ",
        "a",
        "é",
        "ß",
        "İ",
        "🙂🙂",
        "a\x00b",
        "a\nb",
        "%",
        "_",
        "\\",
        "\\\\",
        "'",
        "''",
        '"',
        "$1",
        "${",
    ],
    *[
        "(",
        "a|",
        ".*",
        "(a)|(b)",
        r"\b",
        "^",
        "$",
        "[",
        r"\1",
        r"\9",
        "(?x)a#",
        "*",
        "']['",
        "'][::0] x",
        "0",
    ],
    *["-0", "1e999", "nan", "9223372036854775808", "1,234", "true", "24:00", "9:30AM", "0000-01-01"],
    *[
        "9999-12-31 23:59:59-12",
        "0001-01-01T00:00+14",
        "2024-02-30",
        "2024-03-31 02:30",
        "2016-12-31 23:59:60",
    ],
    *[
        "2024-é1-01",
        "202é",
        "+262143-01-01",
        "-9999-01-01",
        "2024-01-01 10:00 +9999",
        "Jan é",
        "12 PM",
        "366",
    ],
    *["2024-01-01", "20240101", "2024", "23:59:60", "1677-01-01 00:00:00.1", "Sept", "2024-01-01 +0100"],
]
JSON_TEXTS = [json.dumps(dict.fromkeys(TEXTS, value)) for value in ([1, {"a": 2}], "x")]
JSON_TEXTS += ["[]", "[[1], null]", "[" * 300, '{"a": 1e999}', '{"a": "\\ud800"}', "[1"]
INTEGERS = [0, 1, -1, 2, 9, 18, -18, 19, 60, 9999, 10_000, 2**31 - 1, -(2**31), 2**32, 2**53, 2**63 - 1]
INTEGERS += [-(2**63) + 1, 253_402_300_799, -62_135_596_800]
FLOATS = [0.0, -0.0, 0.5, -1.5, 1e-320, 1e308, -1e308, 9.223372036854775e18]
TICKS = [*INTEGERS, -(2**63), 253_402_300_799_999_999, -62_135_596_800_000_000, 1_711_848_600_000_000]
FORMAT_PARTS = [*(f"%{code}" for code in "YymdHIMSjaAbBpfzuwVG%"), "%-d", "%-H", ".%f", "%Y-%m-%d", "%H:%M"]
FORMAT_PARTS += ["%H:%M:%S", "%Y-%m-%d %H:%M:%S", "-", " ", "é", "%"]
UNITS = ["microsecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"]
ZONES = ["UTC", "Europe/Paris", "Pacific/Apia", "America/Sao_Paulo", "Pacific/Kiritimati", "Etc/GMT+12"]

# `<kind>` stands for an expression of that kind, and `<KIND>` for a literal.
GRAMMAR = {
    "number": """<number> + <number>; <number> - <number>; <number> * <number>; <number> / <number>;
        <number> // <number>; <number> % <number>; pow(<number>, <number>); - <number>; abs(<number>);
        sign(<number>); round(<number>, <INT>); trunc(<number>); floor(<number>); ln(<number>); exp(<number>);
        log(<number>, <number>); sqrt(<number>); tan(<number>); acos(<number>); atan2(<number>, <number>);
        TRY_CAST(<any> AS BIGINT); CAST(<any> AS TINYINT); TRY_CAST(<any> AS DOUBLE); length(<text>);
        CAST(<number> AS DECIMAL(38, 20)); strpos(<text>, <TEXT>); date_part('<UNIT>', <time>); epoch(<time>);
        date_diff('<UNIT>', <time>, <time>); epoch_ms(<time>); hour(<time> - <time>); dayofweek(<time>);
        least(<number>, <number>); nullif(<number>, <number>); if(<bool>, <number>, <number>); items[<INT>];
        epoch(INTERVAL (<number>) <UNIT>); epoch(span + span); second(span); record.a""",
    "text": """<text> || <any>; concat(<any>, <any>); concat_ws(<TEXT>, <text>, <text>); upper(<text>);
        reverse(<text>); trim(<text>, <TEXT>); rtrim(<text>); substr(<text>, <number>, <number>);
        left(<text>, <number>); right(<text>, <number>); lpad(<text>, <INT>, <TEXT>); (<text>)[<TEXT>];
        rpad(<text>, <INT>, 'é'); replace(<text>, <TEXT>, <TEXT>); split_part(<text>, <TEXT>, <INT>);
        regexp_extract(<text>, <TEXT>, <INT>); regexp_extract(<text>, <TEXT>); document[<TEXT>];
        regexp_replace(<text>, <TEXT>, <TEXT>); regexp_replace(<text>, <TEXT>, <TEXT>, 'gi'); (<text>)[<INT>];
        strftime(<time>, <FORMAT>); monthname(<time>); CAST(<any> AS TEXT); coalesce(<text>, <text>);
        CASE <any> WHEN <any> THEN <text> END; greatest(<text>, <text>); document[<TEXT>][<INT>]""",
    "time": """TRY_CAST(<text> AS TIMESTAMP); TRY_CAST(<text> AS DATE); TRY_CAST(<text> AS TIME);
        CAST(<time> AS DATE); CAST(<time> AS TIME); strptime(<text>, <FORMAT>); strptime(label, <FORMAT>);
        to_timestamp(<number>); epoch_ms(<number>); make_date(<number>, <number>, <number>); <time> + span;
        date_trunc('<UNIT>', <time>); time_bucket(INTERVAL '<INT> <UNIT>', <time>); born + <number>;
        <time> + INTERVAL '<INT> <UNIT>'; <time> - INTERVAL '<INT> <UNIT>'; born + clock; clock - span;
        <time> + INTERVAL (<number>) <UNIT>; <time> AT TIME ZONE '<ZONE>'; greatest(<time>, <time>)""",
    "bool": """<any> = <any>; <number> < <number>; <time> >= <time>; <text> LIKE <TEXT>; <any> IS NULL;
        <text> ILIKE <TEXT> ESCAPE <TEXT>; regexp_matches(<text>, <TEXT>); regexp_full_match(<text>, <TEXT>);
        contains(<text>, <text>); starts_with(<text>, <text>); ends_with(<text>, <text>); NOT <bool>;
        <bool> AND <bool>; <bool> OR <bool>; <any> IN (<any>, <any>); <any> IS DISTINCT FROM <any>;
        <number> BETWEEN <number> AND <number>; TRY_CAST(<any> AS BOOLEAN); <text> IN (<TEXT>, <TEXT>)""",
}
LEAVES = {
    "number": ["whole", "unsigned", "wide", "ratio", "single", "price", "label", "<INT>", "<FLOAT>", "NULL"],
    "text": ["label", "label", "document", "category", "<TEXT>", "NULL"],
    "time": ["micros", "millis", "nanos", "born", "clock", "label", "TIMESTAMP '9999-12-31 23:59:59'"],
    "bool": ["flag", "label", "TRUE", "NULL"],
}


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def generate_expression(rng: random.Random, kind: str = "any", depth: int = 2) -> str:
    literals = {
        "TEXT": lambda: quote_text("".join(rng.choices(TEXTS, k=rng.choice([1, 1, 1, 2])))),
        "INT": lambda: str(rng.choice(INTEGERS)),
        "FLOAT": lambda: repr(rng.choice(FLOATS)),
        "FORMAT": lambda: quote_text("".join(rng.choices(FORMAT_PARTS, k=rng.randint(0, 4)))),
        "UNIT": lambda: rng.choice(UNITS),
        "ZONE": lambda: rng.choice(ZONES),
    }

    def expand(placeholder: re.Match) -> str:
        name = placeholder[1]
        if name in literals:
            return literals[name]()
        return f"({generate_expression(rng, name, rng.randrange(depth))})"

    kind = rng.choice(list(GRAMMAR)) if kind == "any" else kind
    template = rng.choice(GRAMMAR[kind].split(";") if depth else LEAVES[kind]).strip()
    return re.sub(r"<(\w+)>", expand, template)


def create_extreme_table(rng: random.Random, row_count: int = 80) -> pl.DataFrame:
    def sample(values: list, dtype: pl.DataType) -> pl.Series:
        cells = [*values, None] * (row_count // len(values) + 1)
        rng.shuffle(cells := cells[:row_count])
        return pl.Series(cells, dtype=dtype)

    non_finite = [float("nan"), float("inf"), float("-inf")]
    return pl.DataFrame(
        {
            "whole": sample([*INTEGERS, -(2**63)], pl.Int64),
            "unsigned": sample([0, 7, 2**64 - 1], pl.UInt64),
            "wide": sample([1, 2**127 - 1, -(2**127)], pl.Int128),
            "ratio": sample(FLOATS + non_finite, pl.Float64),
            "single": sample([0.0, -0.0, 3e38, *non_finite], pl.Float32),
            "price": sample([Decimal("0.01"), Decimal("9" * 36), Decimal(-1)], pl.Decimal(38, 2)),
            "label": sample(TEXTS, pl.String),
            "document": sample(JSON_TEXTS, pl.String),
            "category": sample(TEXTS[:9], pl.Categorical),
            "micros": sample(TICKS, pl.Int64).cast(pl.Datetime("us", "UTC")),
            "millis": sample(TICKS, pl.Int64).cast(pl.Datetime("ms")),
            "nanos": sample(TICKS, pl.Int64).cast(pl.Datetime("ns", "Asia/Tokyo")),
            "born": sample([0, 19_813, -719_162, 2_932_896, 2**31 - 1, -(2**31)], pl.Int32).cast(pl.Date),
            "clock": sample([0, 1, 86_399_999_999_999], pl.Int64).cast(pl.Time),
            "span": sample(TICKS, pl.Int64).cast(pl.Duration("ms")),
            "flag": sample([True, False], pl.Boolean),
            "items": sample([[], [1, None], [2**63 - 1]], pl.List(pl.Int64)),
            "record": sample([{"a": 1.5}, {"a": None}], pl.Struct({"a": pl.Float64})),
        }
    )
