"""`verify`: check a project against its sources and against itself. No finding quotes a value."""

from collections.abc import Callable, Iterator
from functools import partial

import polars as pl
from pyarrow import ArrowException

from hushlake.errors import HushlakeError
from hushlake.storage.integrity import find_damage
from hushlake.verify import books, index, leaks
from hushlake.verify.report import Finding, Report, report_failed, report_passed
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace

__all__ = ["Finding", "Report", "verify"]


def verify(workspace: Workspace) -> Report:
    with audit.record_if_refused(workspace, "verify"):
        workspace.load_owner_key()
        if workspace.open_table("_keys").state:
            _ = workspace.key
    findings = _run("audit", "log", partial(books.check_audit_log, workspace))
    checks: list[tuple[str, str, Callable[[], Iterator[Finding]]]] = [
        ("files", "lake", partial(_check_files, workspace)),
        ("leaks", "lake", partial(leaks.check, workspace)),
        ("erasure", "lake", partial(books.check_erasures, workspace)),
        *(("index", name, partial(index.check, workspace, name)) for name in workspace.config.tables),
        ("ledger", "budget", partial(books.check_ledger, workspace)),
    ]
    if workspace.config.models:
        from hushlake.verify import features

        checks += [
            ("features", name, partial(features.check, workspace, name)) for name in workspace.config.models
        ]
    report = Report([*(finding for check in checks for finding in _run(*check)), *findings])
    if workspace.open_table("_keys").state:
        audit.record(workspace, "verify", failed=sorted({finding.check for finding in report.failures}))
    return report


def _check_files(workspace: Workspace) -> Iterator[Finding]:
    problems = find_damage(workspace)
    yield from (report_failed("files", "lake", problem) for problem in problems)
    if not problems:
        yield report_passed("files", "lake", "Every log, state file, data file and journal is intact.")


def _run(check: str, subject: str, find: Callable[[], Iterator[Finding]]) -> list[Finding]:
    """A check that cannot run to its end has not passed, and does not stop the others."""
    findings: list[Finding] = []
    try:
        findings.extend(find())
    except (HushlakeError, OSError) as error:
        findings.append(report_failed(check, subject, str(error)))
    except pl.exceptions.PolarsError, ArrowException:  # Their messages can quote a cell.
        findings.append(
            report_failed(check, subject, "A stored file is damaged or missing. Restore it from a backup.")
        )
    return findings
