import shutil

import pytest

from tests.project.projects import create_trained_project
from tests.project.test_scoring import OLD_EVENTS


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    return create_trained_project(tmp_path_factory.mktemp("trained"), OLD_EVENTS).directory


@pytest.fixture
def project_directory(template, tmp_path):
    """A project with a history of payments and a live model."""
    return shutil.copytree(template, tmp_path / "project")
