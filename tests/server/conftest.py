import shutil

import pytest

from hushlake import Project
from tests.server.server_process import Server, create_server_project


@pytest.fixture(autouse=True)
def disable_aws_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    return create_server_project(tmp_path_factory.mktemp("template") / "project").directory


@pytest.fixture
def project(template, tmp_path):
    """A copy of the template project that the test may modify."""
    return Project.open(shutil.copytree(template, tmp_path / "project"))


@pytest.fixture(scope="session")
def server(template, tmp_path_factory):
    """One server for the tests that do not stop it."""
    directory = shutil.copytree(template, tmp_path_factory.mktemp("served") / "project")
    with Server(Project.open(directory), "--max-body-mb", "1", "--request-seconds", "2") as running_server:
        yield running_server
