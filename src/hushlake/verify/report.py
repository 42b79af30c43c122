"""What `verify` found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    subject: str
    status: Literal["ok", "failed", "not checked"]
    detail: str


@dataclass(frozen=True)
class Report:
    findings: list[Finding]

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == "failed"]

    @property
    def ok(self) -> bool:
        return not self.failures


def report_passed(check: str, subject: str, detail: str) -> Finding:
    return Finding(check, subject, "ok", detail)


def report_failed(check: str, subject: str, detail: str) -> Finding:
    return Finding(check, subject, "failed", detail)


def report_unchecked(check: str, subject: str, detail: str) -> Finding:
    return Finding(check, subject, "not checked", detail)
