import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hushlake

HELPERS = """
import numpy as np
from hushlake.jit import inline, step

SCALE, TABLE = 2, np.array([10, 20])

@step
def looked_up(at):
    return TABLE[at]

@inline
def shifted(value):
    return value + 100 + looked_up(1)
"""
PROGRAM = """
import helpers
from helpers import shifted
from hushlake.jit import kernel

@kernel
def answer(value):
    return shifted(value) * helpers.SCALE

print(answer(1), "compiled" if answer.stats.cache_misses else "loaded")
"""
DIGEST_SCRIPT = """
import importlib, pathlib, hushlake
from hushlake import jit

root = pathlib.Path(hushlake.__file__).parent
for path in sorted(root.rglob("*.py")):
    if "\\n@kernel" in path.read_text(encoding="utf-8"):
        module = importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
        for name, value in vars(module).items():
            if hasattr(value, "py_func"):
                print(name, jit._compute_digest(tuple(jit._iter_compiler_inputs(value, set()))).hex())
"""


@pytest.fixture
def run_program(tmp_path):
    """Run a kernel on a copy of the package, whose cache starts empty."""
    (tmp_path / "hushlake").mkdir()
    shutil.copy(Path(hushlake.__file__).with_name("jit.py"), tmp_path / "hushlake")
    (tmp_path / "hushlake" / "__init__.py").touch()
    (tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "program.py").write_text(PROGRAM)
    settings = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": "", "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-B", tmp_path / "program.py"]
    return lambda: subprocess.check_output(command, env=os.environ | settings, text=True).strip()


@pytest.mark.slow
def test_kernel_recompiles_when_dependency_changes(run_program, tmp_path):
    assert run_program() == "242 compiled"
    source = HELPERS
    for old, new, expected in [
        ("SCALE, TABLE", "# A remark.\nSCALE, TABLE", "242 loaded"),
        ("= 2,", "= 3,", "363 compiled"),
        ("+ 100", "+ 200", "663 compiled"),
        ("20]", "30]", "693 compiled"),
    ]:
        (tmp_path / "helpers.py").write_text(source := source.replace(old, new))
        assert run_program() == expected
    assert len(list(tmp_path.rglob("kernels/*"))) == 1


@pytest.mark.slow
def test_user_cache_fallback_and_corrupt_entry_recovery(run_program, tmp_path):
    # A file at the directory's path makes it unwritable, even for root.
    (tmp_path / "hushlake" / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert run_program() == "242 compiled"
    (tmp_path / "home").unlink()
    assert [run_program(), run_program()] == ["242 compiled", "242 loaded"]
    (entry,) = (tmp_path / "home").rglob("kernels/*")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert run_program() == "242 compiled"


@pytest.mark.slow
def test_kernel_compiles_when_private_interface_differs(run_program, tmp_path):
    assert run_program() == "242 compiled"
    removal = "from numba.core.compiler import CompileResult as R\ndel R._rebuild, R._reduce\n"
    (tmp_path / "program.py").write_text(removal + PROGRAM)
    assert run_program() == "242 compiled"


@pytest.mark.slow
def test_kernel_digests_are_stable_across_processes():
    """A kernel whose digest varies would be recompiled at every start."""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", DIGEST_SCRIPT], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first.splitlines() == second.splitlines()
    assert len(first.splitlines()) > 40
