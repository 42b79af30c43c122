"""Report a bug without its message, which could quote a value."""

import logging
import traceback

from polars.exceptions import PanicException

from hushlake.server.http.routes import HttpError

log = logging.getLogger("hushlake")
UNEXPECTED_ERRORS = (Exception, PanicException)


class InternalServerError(HttpError):
    status = 500


def report_internal_error(error: BaseException) -> InternalServerError:
    """Log the type and traceback of `error`, and return the error for the client."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("A request failed with %s. Its message is withheld.\n%s", type(error).__name__, frames)
    return InternalServerError("The server failed. Its log says where; please report this.")
