"""Run a job on copies of a project. On copy n, send it SIGKILL just before its nth disk write.

Each job runs in a forked child, so the libraries are imported once. The parent must not call them, because
their threads do not survive a fork.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from hushlake import Project
from hushlake.governance import key_rotation
from hushlake.lake.directory import Directory
from hushlake.lake.hash_chain import HashChain
from tests.governance.support import ANN

JOBS = {"forget": lambda project: project.forget(ANN), "rotate": key_rotation.rotate}


def install_kill_hook(step):
    steps = iter(range(step))

    def wrap_with_kill(original):
        def call(*arguments, **options):
            if next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*arguments, **options)

        return call

    for owner, name in ((Directory, "write"), (Directory, "delete"), (HashChain, "append"), (os, "replace")):
        setattr(owner, name, wrap_with_kill(getattr(owner, name)))


def main():
    template_directory, job = Path(sys.argv[1]), JOBS[sys.argv[2]]
    for step in itertools.count():
        directory = shutil.copytree(template_directory, template_directory.with_name(f"{step:03}"))
        if not (child_pid := os.fork()):
            install_kill_hook(step)
            job(Project.open(directory))
            os._exit(0)
        if (exit_code := os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])) != -signal.SIGKILL:
            sys.exit(exit_code)
