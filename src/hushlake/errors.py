"""User-facing errors. A message names the cause and the fix, and never quotes a cell's value."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

_ONLY_PYTHON_3_14 = {"ner": "onnxruntime", "beam": "Apache Beam"}


class HushlakeError(Exception):
    """An invalid file, setting or request. A retry with the same input fails again."""


class UnavailableError(HushlakeError):
    """A transient failure: a server is unreachable or another process holds a lock. A retry may succeed."""


def build_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> HushlakeError:
    """Return the error for an unknown `name`, with the closest match and up to 30 of `known_names`."""
    names = list(known_names)
    names_by_casefold = {known_name.casefold(): known_name for known_name in reversed(names)}
    close_matches = get_close_matches(name.casefold(), names_by_casefold, n=1)
    hint = f" Did you mean {names_by_casefold[close_matches[0]]!r}?" if close_matches else ""
    name_list = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    return HushlakeError(f"There is no {kind} {name!r}.{hint} Known: {name_list or 'none'}.")


def require_extra(module: str, extra: str) -> None:
    """Raise if `module` is not installed.

    The message lists the packages of `extra`, so its command works however hushlake was installed.
    """
    if find_spec(module) is None:
        from importlib.metadata import requires

        requirements = (line.partition(";") for line in requires("hushlake") or ())
        packages = " ".join(
            repr(package) for package, _, marker in requirements if f"extra == {extra!r}" in marker
        )
        instruction = "Install it with"
        if extra in _ONLY_PYTHON_3_14 and sys.version_info >= (3, 15):
            instruction = (
                f"That requires Python 3.14, since {_ONLY_PYTHON_3_14[extra]} has no build for later ones. "
                "Install hushlake in a Python 3.14 environment, and there run"
            )
        raise HushlakeError(f"This needs the {extra!r} extra. {instruction}: pip install {packages}")
