"""The memory budget of the local engine."""

import os
import re
import resource
from functools import cache
from pathlib import Path

from hushlake.errors import HushlakeError

_WORKING_SET_RATIO = 8
"""Peak memory over input size for a backfill, the most memory-intensive job."""


def get_memory_budget() -> int:
    """Return the maximum bytes of input to process in memory. Larger input is streamed and spilled."""
    setting = os.environ.get("HUSHLAKE_MEMORY")
    if not setting:
        return _get_memory_limit() // _WORKING_SET_RATIO
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([KMGT])(?:I?B)?\s*", setting.upper())
    if not match or not float(match[1]):
        raise HushlakeError(f"HUSHLAKE_MEMORY is {setting!r}. Give a size such as 4GB or 500MB.")
    return int(float(match[1]) * 1024 ** ("KMGT".index(match[2]) + 1)) // _WORKING_SET_RATIO


@cache
def _get_memory_limit() -> int:
    """Return the minimum of physical memory, the process's rlimits and its cgroup limits."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    cgroup_file = Path("/proc/self/cgroup")
    for line in cgroup_file.read_text().splitlines() if cgroup_file.exists() else ():
        cgroup_path = Path(line.split(":", 2)[2].lstrip("/"))
        for directory in (cgroup_path, *cgroup_path.parents):
            for file in (f"{directory}/memory.max", f"memory/{directory}/memory.limit_in_bytes"):
                path = Path("/sys/fs/cgroup", file)
                if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdecimal():
                    limits.append(int(text))
    return min(limit for limit in limits if limit > 0)
