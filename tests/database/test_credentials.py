"""A password reaches the database, and nothing else."""

import socket

import pytest

from hushlake import HushlakeError, Project
from hushlake.config.database import DatabaseUrl
from tests.database.support import run_table
from tests.project.projects import dump_directory, edit_config

PASSWORD = "s3cr@t/#:x"


@pytest.fixture
def unused_address():
    """A loopback address that the test holds, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*holder.getsockname())


@pytest.mark.parametrize(
    ("source", "expected", "password"),
    [
        ("postgres://kim:p%40ss@db:5432/shop", "postgresql://kim@db:5432/shop", "p@ss"),
        ("postgresql+psycopg2://kim@azure:a@b/c?d#e@db/shop", "postgresql://kim@azure@db/shop", "a@b/c?d#e"),
        (
            "jdbc:postgresql://db/shop?Password=pw&sslmode=require",
            "postgresql://db/shop?sslmode=require",
            "pw",
        ),
        ("postgresql://db:5432/shop?user=kim@corp", "postgresql://db:5432/shop?user=kim@corp", None),
        ("postgresql://kim@db:5432/shop?password=a@b", "postgresql://kim@db:5432/shop", "a@b"),
        ("postgresql://kim@[::1]:5432/shop", "postgresql://kim@[::1]:5432/shop", None),
        ("mariadb://:123@db/shop", "mysql://db/shop", "123"),
    ],
)
def test_url_is_split_from_its_password(source, expected, password):
    url = DatabaseUrl.parse(source)
    assert (str(url), url.password) == (expected, password)


def test_unsupported_url_is_refused_without_its_password(tmp_path, unused_address):
    with pytest.raises(HushlakeError) as caught:
        Project.init(f"mssql://kim:s3cret@{unused_address}/shop", tmp_path)
    assert "s3cret" not in str(caught.value)


@pytest.mark.server
@pytest.mark.parametrize(("name", "variable"), [("postgres", "PGPASSWORD"), ("mysql", "MYSQL_PWD")])
def test_read_only_user_with_a_password(name, variable, request, monkeypatch, tmp_path):
    database = request.getfixturevalue(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv(variable, raising=False)
    user = f"reader_{database.name}"
    account = f"{user} PASSWORD" if name == "postgres" else f"{user}@localhost IDENTIFIED BY"
    database.execute(f"""
        CREATE TABLE items (id INT PRIMARY KEY); INSERT INTO items VALUES (1);
        CREATE TABLE parts (item INT, FOREIGN KEY (item) REFERENCES items (id));
        CREATE USER {account} '{PASSWORD}';
        GRANT SELECT ON {"items, parts" if name == "postgres" else "*"} TO {account.split()[0]};
    """)
    with pytest.raises(HushlakeError, match="refused the login") as caught:
        Project.init(database.server.get_url(database.name, f"{user}:s3cr-wrong"), database.directory)
    assert "s3cr" not in str(caught.value)
    project = Project.init(database.server.get_url(database.name, f"{user}:{PASSWORD}"), database.directory)
    assert project.config.tables["parts"].columns["item"].references == "items.id"
    with pytest.raises(HushlakeError, match=f"Put the password in {variable}"):
        project.run()

    with monkeypatch.context() as patch:
        patch.setenv(variable, PASSWORD)
        assert run_table(project, "items") == (1, 0, 0, 0)
    path = tmp_path / (".pgpass" if name == "postgres" else ".my.cnf")
    path.write_text("*:*:*:*:s3cr@t/#\\:x" if name == "postgres" else f'[client]\npassword="{PASSWORD}"')
    path.chmod(0o600)
    project.run("items")
    path.unlink()
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    edit_config(project.directory, 'table = "items"', 'table = "items", password_env = "SHOP_PASSWORD"').run(
        "items"
    )
    assert "s3cr" not in dump_directory(project.directory)

    with pytest.raises(HushlakeError, match="must not hold a password") as caught:
        edit_config(project.directory, f"{user}@", f"{user}:{PASSWORD}@")
    assert "s3cr" not in str(caught.value)


@pytest.mark.parametrize("dialect", ["postgresql", "mysql"])
def test_missing_driver_names_its_extra(dialect, monkeypatch, tmp_path, unused_address):
    monkeypatch.setattr("hushlake.errors.find_spec", lambda _: None)
    with pytest.raises(HushlakeError, match=f"'{dialect}' extra"):
        Project.init(f"{dialect}://{unused_address}/shop", tmp_path)
