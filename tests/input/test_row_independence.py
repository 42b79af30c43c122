"""What a project stores for a row depends neither on the other rows nor on the order of the columns."""

import json

from hushlake import Project
from hushlake.tables import parse_json
from tests.project.projects import create_project, dump_directory, write_source_file

TABLE = '[tables.t]\nsource = "in"\n'
VALUES = [[1, 2], [1, "a"], [2.5, True], {"b": 1, "a": None}, {"a": 1.5, "A": {}}, {"k": [{"x": 1}, 2]}, []]
JSON_TEXTS = [json.dumps(value, separators=(",", ":")) for value in VALUES]


def to_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_nested_json_is_stored_verbatim(tmp_path):
    files = {
        "a.jsonl": to_json_lines({"more": v} for v in VALUES[:3]),
        "b.jsonl": to_json_lines({"more": v} for v in VALUES[3:5]),
    }
    project = create_project(
        tmp_path, TABLE, files | {"c.jsonl": to_json_lines({"more": v} for v in VALUES[5:])}
    )
    project.run()
    assert project.scan().collect()["more"].to_list() == JSON_TEXTS
    assert project.search("more.k.x:1").total == 1


def test_message_parsing_is_independent_of_batch():
    messages = [json.dumps({"more": value}).encode() for value in VALUES]
    for count in range(1, len(messages) + 1):
        assert parse_json(messages[:count]).frame["more"].to_list() == JSON_TEXTS[:count]


def test_json_values_are_masked_and_queryable(tmp_path):
    row = {"dob": ["1980-01-02"], "who": {"surname": "Long", "age": 44, "mail": "kim@example.com"}}
    computed = '[tables.t.columns]\nolder = { expr = "who.age + 1", type = "int" }\n'
    project = create_project(
        tmp_path, TABLE + computed, {"a.jsonl": to_json_lines([row, {"who": {"size": "XL"}}])}
    )
    project.run()
    assert project.scan().select("dob", "who", "older").collect().rows() == [
        ('["**********"]', '{"surname":"**********","age":44,"mail":"**********"}', 45),
        (None, '{"size":"XL"}', None),
    ]


def test_personal_column_names_stay_distinct(tmp_path):
    (tmp_path / "in").mkdir()
    write_source_file(
        tmp_path, "a.jsonl", to_json_lines([{"n": 1, "kim@example.com": 10, "lee@example.com": 20}])
    )
    project = Project.init(tmp_path / "in", tmp_path)
    project.preview()
    assert not (tmp_path / "lake" / "_keys").exists()
    project.run()
    write_source_file(
        tmp_path,
        "b.jsonl",
        to_json_lines([{"n": 2, "LEE@example.com": 21, "ann@example.com": 31, "kim@example.com": 11}]),
    )
    Project.open(tmp_path).run()
    assert project.scan().collect().rows() == [(1, 10, 20, None), (2, 11, 21, 31)]
    stored = dump_directory(tmp_path / "lake") + (tmp_path / "hushlake.toml").read_text()
    assert "example.com" not in stored
