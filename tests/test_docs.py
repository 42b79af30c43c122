import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest
import typer

from hushlake import synthetic
from hushlake.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def run_python(*arguments, cwd=ROOT):
    process = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", sorted(p for p in PAGES if find_code_blocks(p, "python")), ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(find_code_blocks(page, "python")))
    run_python("example.py", cwd=tmp_path)


def find_commands(page):
    lines = "\n".join(find_code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    command_lines = (re.split(r" [|>] ", line)[0] for line in lines if line.startswith("hushlake "))
    return [shlex.split(line, comments=True)[1:] for line in command_lines]


@pytest.mark.slow
def test_readme_commands_run(cli, tmp_path):
    payments = synthetic.with_details(synthetic.payments(500))
    (tmp_path / "incoming").mkdir()
    for name in ("customers.csv", "payments.csv", "incoming/first.csv"):
        payments.write_csv(tmp_path / name)
    (tmp_path / "card.sql").write_text(synthetic.BURST_SQL)
    pl.DataFrame({"VisitorId": range(500), "Time entered": "9:30AM"}).write_csv(tmp_path / "visits.csv")
    commands = find_commands(ROOT / "README.md")
    for arguments in commands[: commands.index(["serve"])]:  # It never ends, and the rest need a database.
        cli(*arguments)
    assert all((tmp_path / name).exists() for name in ("masked.csv", "features.parquet", "hours.png", "lake"))


def test_documented_commands_and_flags_exist():
    documented_commands = [arguments for page in PAGES for arguments in find_commands(page)]
    assert len(documented_commands) > 40
    for arguments in documented_commands:
        command = typer.main.get_command(app)
        while hasattr(command, "commands") and arguments and arguments[0] in command.commands:
            command, arguments = command.commands[arguments[0]], arguments[1:]
        known = {
            flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)
        }
        flags = {word.partition("=")[0] for word in arguments if re.match("--.|-.$", word)}
        assert command.callback and command.name and flags <= known | {"--help"}, arguments


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_toml_blocks_parse_and_links_resolve():
    for page in PAGES:
        for block in find_code_blocks(page, "toml"):
            tomllib.loads(block)
        for link, anchor in re.findall(
            r"\]\((?!https?:)([^)#\s]*)#?([^)]*)\)",
            re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S),
        ):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name} links to {link}"
            assert not anchor or anchor in list_anchors(target), f"{page.name} links to {link}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme]


def test_the_command_reference_is_current_and_each_command_has_an_example():
    reference = run_python("docs/commands.py")
    assert reference == (ROOT / "docs" / "commands.md").read_text(), "run `make docs`"
    assert not [
        section.split("\n")[0] for section in reference.split("\n## ")[1:] if "Example" not in section
    ]


def test_help_loads_no_heavy_library():
    loaded = run_python("-c", "import sys, hushlake.cli.main; print(*sys.modules)").split()
    assert not {"polars", "numpy", "pyarrow", "pydantic", "sqlglot"} & set(loaded)
