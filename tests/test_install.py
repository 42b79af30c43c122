"""What a user installs: a wheel or a git URL, in a clean environment, without any extra."""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
UV = (sys.executable, "-m", "uv", "--quiet")
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
pytestmark = [pytest.mark.slow, pytest.mark.server]


def run(*command, cwd):
    # The checkout's compiled kernels spare each environment most of a first run.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    env.setdefault("NUMBA_CACHE_DIR", str(ROOT / "src" / "hushlake" / "__pycache__"))
    process = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the package's files, including uncommitted edits."""
    directory = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", directory / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *command, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def wheel(repository):
    run(*UV, "build", cwd=repository)  # It is built from the source archive, which is thus tested too.
    return next(repository.glob("dist/*.whl"))


def test_wheel_contains_only_package_and_licences(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    source = repository / "src"
    source_files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    assert {"hushlake/py.typed", "hushlake/server/console/static/index.html"} <= source_files <= names
    metadata_files = {name.partition(".dist-info/")[2] for name in names - source_files}
    assert metadata_files == {
        "METADATA",
        "RECORD",
        "WHEEL",
        "entry_points.txt",
        "licenses/LICENSE",
        "licenses/NOTICE",
    }


CHECK = """
import importlib, pkgutil, hushlake
from hushlake.errors import HushlakeError, require_extra

for module in pkgutil.walk_packages(hushlake.__path__, "hushlake.", onerror=str):
    try:
        module.name.endswith("__main__") or importlib.import_module(module.name)
    except HushlakeError:
        pass
    except ModuleNotFoundError as error:
        print("lacks", error.name)
for extra in {extras}:
    try:
        require_extra("absent", extra)
    except HushlakeError as error:
        print(extra, str(error).partition(": ")[2])
"""


@pytest.mark.parametrize("install_method", ["wheel", "git"])
def test_clean_install_runs_demo(install_method, wheel, repository, tmp_path):
    run(*UV, "venv", "--python", sys.executable, cwd=tmp_path)
    scripts, requirement = (
        tmp_path / ".venv" / "bin",
        wheel if install_method == "wheel" else f"git+{repository.as_uri()}",
    )
    pins = ("--constraint", ROOT / "requirements.lock")
    run(*UV, "pip", "install", "--python", scripts / "python", *pins, requirement, cwd=tmp_path)
    assert "To explore the project" in run(scripts / "hushlake", "demo", cwd=tmp_path)
    if install_method == "wheel":
        check_imports_and_extras(scripts / "python")


def check_imports_and_extras(python):
    """No module needs an undeclared package, and each missing extra names its own requirements."""
    extras, missing_modules = sorted(EXTRAS.keys() - {"all"}), set()
    for name, *rest in map(shlex.split, run(python, "-c", CHECK.format(extras=extras), cwd="/").splitlines()):
        if name == "lacks":
            missing_modules.update(rest)
        else:
            assert rest[:2] == ["pip", "install"]
            assert set(map(Requirement, rest[2:])) == {
                Requirement(specifier.split(";")[0]) for specifier in EXTRAS[name]
            }
            extras.remove(name)
    assert not extras
    assert missing_modules <= {
        *("apache_beam", "confluent_kafka", "pyspark", "py4j", "redis", "safetensors"),
        *("adbc_driver_postgresql", "pymysql"),
    }
