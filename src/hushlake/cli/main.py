"""The `hushlake` command."""

import errno
import gc
import io
import re
import sys
import threading
from importlib import import_module

import typer

from hushlake.errors import HushlakeError

MODULES = [
    *("demo", "pii", "features", "stats", "query"),
    *("project", "status", "search", "models", "groups", "stream", "serve", "tokens", "govern", "export"),
]
_PATH_ERROR_PREFIXES = ("Symlink loop", "Could not determine home")  # pathlib has no error type for these.

app = typer.Typer(
    help="Mask events about people into a lake, score them for fraud, and publish private statistics.",
    epilog="Example: hushlake demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # Rich's tracebacks can show local variables, which hold raw values.
)
for module in MODULES:
    app.add_typer(import_module(f"hushlake.cli.{module}").app)


@app.callback()
def _run_root_command() -> None:
    pass


def main() -> None:
    _pause_garbage_collection()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console may lack some of a name's letters.
    try:
        if re.search("[\ud800-\udfff]", "".join(sys.argv[1:])):
            raise HushlakeError(
                "An argument is not UTF-8. Check the terminal's encoding, or rename the file."
            )
        app(prog_name="hushlake")
    except (HushlakeError, OSError, MemoryError) as error:
        sys.exit(f"Error: {_format_error(error)}")
    except RuntimeError as error:
        if not str(error).startswith(_PATH_ERROR_PREFIXES):
            raise
        sys.exit(f"Error: {str(error).rstrip('.')}. Check the path; write ./~name for a file named ~name.")
    finally:
        gc.freeze()  # Skips the final garbage collection at exit.


def _pause_garbage_collection() -> None:
    """Disable garbage collection for 3 seconds: during imports it takes a fifth of a short command."""

    def resume() -> None:
        gc.freeze()  # Each scan of the imported objects would stall a stream for 100 ms.
        gc.enable()

    gc.disable()
    timer = threading.Timer(3, resume)
    timer.daemon = True
    timer.start()


def _format_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory. Give less at a time, or use a machine with more."
    if not isinstance(error, OSError):
        return str(error)
    cause = error.strerror or " ".join(str(error).split()).rstrip(".")
    problem = f"{cause}: {error.filename}." if error.filename else f"{cause}."
    if isinstance(error, ConnectionError):
        return f"{problem} Check that the server can be reached, and run the command again."
    is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return f"{problem} Free some space and run the command again." if is_disk_full else problem
