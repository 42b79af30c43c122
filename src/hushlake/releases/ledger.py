"""The durable privacy ledger. A charge is committed before any row is read, and is never refunded.

The table's state lists the charges. Its rows hold the answers, encrypted, and each charge gets at most one.
"""

import logging
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import polars as pl
from cryptography.exceptions import InvalidTag

from hushlake import dp
from hushlake.dp.composition import GaussianCost
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.lake import CommitConflictError, DataFile, Table
from hushlake.lake.directory import Directory
from hushlake.lake.formats import validate_format_version
from hushlake.releases.costs import BudgetLimits, Entry, sum_costs_by_period
from hushlake.releases.encryption import LedgerCipher
from hushlake.releases.matching import EntryMatch, ReleaseRequest, match_entries
from hushlake.releases.periods import Period

log = logging.getLogger("hushlake")
VERSION = 3
_INITIAL_STATE: dict[str, Any] = {"version": VERSION, "entries": [], "names": {}}
_ANSWER_SCHEMA = pl.Schema({"entry": pl.Int64, "answer": pl.Binary})


@dataclass(frozen=True, eq=False, repr=False)
class Published(dp.Release):
    """A release with its ledger metadata."""

    released_at: datetime
    fresh: bool
    """Whether this call computed it."""
    name: str | None = None
    period: str | None = None
    protects: str | None = None
    """What it protects and what has been spent, where a budget for each period paid."""
    outdated: bool = False
    """Its declaration has been edited since."""
    call_charge: dp.Cost = field(default_factory=dp.Cost)
    """What the call that returned it was charged for all releases that it computed."""

    @property
    def is_refusal(self) -> bool:
        return _is_refusal(self)

    def explain(self) -> str:
        explanation = super().explain()
        if self.protects:
            explanation = explanation.replace(f"It protects all rows of any one {self.person}.", "").rstrip()
        covers = f" for {self.period}" if self.period else ""
        dated = f"Released{covers} on {self.released_at:%Y-%m-%d %H:%M} UTC. Asking again costs nothing."
        return "\n".join(filter(None, [dated, self.protects, explanation]))


class Ledger:
    """Records charges and stores their answers.

    `marker_directories` lie outside the ledger and record its entry count, so that lost entries are detected.
    Without a `secret`, each answer is encrypted under its own question.
    """

    def __init__(
        self, uri: str, limits: BudgetLimits, secret: bytes = b"", marker_directories: Sequence[str] = ()
    ) -> None:
        self.limits, self._cipher = limits, LedgerCipher(secret)
        self._marker_directories = [Directory(location) for location in marker_directories]
        # Markers are read first, because each is written after the commit that it counts.
        seen = max(
            (count for directory in self._marker_directories for count in _list_entry_counts(directory)),
            default=0,
        )
        self._table = Table(uri)
        self._load()
        if len(self.entries) < seen:
            raise HushlakeError(
                f"The ledger {uri} has lost {seen - len(self.entries)} of its {seen} entries, so what was "
                "spent is unknown. Restore it from a backup. If nothing from it was ever shared, "
                f"delete {' and '.join(marker_directories)} to start again."
            )

    def _load(self) -> None:
        state = _INITIAL_STATE | self._table.state
        validate_format_version(self._table.uri, state["version"], VERSION)
        self.entries = [Entry(**entry) for entry in state["entries"]]
        # A long report asks for these once a period.
        self._by_period = cache(partial(sum_costs_by_period, self.entries))
        self._total = cache(partial(self.limits.compute_total, self.entries))
        self.names: dict[str, dict[str, Any]] = state["names"]
        """For each declared release, or period of one: its entry, and a hash of its declaration."""

    @property
    def total(self) -> dp.Cost:
        """All that was spent, over every budget."""
        return self._total()

    def find_pool(self, name: str, declaration: str) -> tuple[str, Entry | None]:
        """Return the pool id of a report and its first entry, also if it was renamed or edited since."""
        pool = self._cipher.hash_text(declaration)
        first = next((entry for entry in self.entries if entry.name == name or entry.pool == pool), None)
        return (first and first.pool) or pool, first

    def find_declared_answer(self, name: str, period: Period | None, declaration: str) -> Published | None:
        """Return the stored answer of a declared release, even if `declaration` has been edited since."""
        pointer = self.names.get(_build_release_key(name, period))
        if pointer is None:
            return None
        outdated = pointer["declaration"] != self._cipher.hash_text(declaration)
        index = pointer["entry"]
        if outdated and self.entries[index].sealed:  # Only the earlier declaration decrypts it.
            return None
        return self._build_published(index, self.read_answer(index, declaration), False, name, outdated)

    def read_answer(self, index: int, question: str = "") -> dp.Release:
        """The answer that an entry paid for. It needs its `question` if sealed, or without a `secret`."""
        entry = self.entries[index]
        rows = self._table.scan([DataFile(entry.file, 0, 0)]).filter(entry=index)
        try:
            return self._cipher.decrypt_answer(rows.collect()["answer"][0], question, entry.sealed)
        except InvalidTag, FileNotFoundError, pl.exceptions.PolarsError:
            raise HushlakeError(
                f"A stored answer in {self._table.uri} is missing or damaged. Restore the ledger from a "
                "backup, or spend again with --refresh."
            ) from None

    def read_published(self, index: int) -> Published:
        """Return the answer of entry `index`, with its release date and privacy unit."""
        return self._build_published(index, self.read_answer(index), False, self.entries[index].name)

    def matches_question(self, index: int, question: str) -> bool:
        """Whether an entry paid for this question."""
        return self.entries[index].question == self._cipher.hash_text(question)

    def is_asked_by(self, index: int, token_name: str) -> bool:
        return self.entries[index].asker == self._cipher.hash_text(token_name)

    def compute_charge(self, requests: Sequence[ReleaseRequest]) -> dp.Cost:
        """Return what `answer` would charge for `requests` now. Nothing is written."""
        return self._sum_new_charges(self._match_entries(requests))

    def answer(
        self, requests: Sequence[ReleaseRequest], on_charge: Callable[[dp.Cost], None] = lambda _: None
    ) -> list[Published]:
        """Return stored answers for free. Charge for the rest in one commit, or refuse all unread.

        1. Commit the charges. A crash before this has read nothing.
        2. Read the rows and draw the noise. A crash or an outage leaves the charges open, and the same
           request completes them later at no further cost. Any other error closes its charge as failed.
        3. Commit the answers, then return them. Of two processes that complete one charge, both return
           the answer that was committed first. A private refusal is such an answer: it closes its charge
           at the cost that it states, and is not matched again. A release that stopped early also
           reduces its charge to its own cost, but is matched like any other.
        """
        match = self._commit_charges(requests, on_charge)
        releases: dict[int, dp.Release] = {}
        drawn: dict[int, tuple[dp.Release, str]] = {}
        failed: list[int] = []
        try:
            for position, (request, index) in enumerate(zip(requests, match.indexes, strict=True)):
                if index in releases:
                    continue
                if self.entries[index].file:
                    releases[index] = self.read_answer(index, match.questions[position])
                    continue
                try:
                    releases[index] = request.draw(
                        [releases[earlier_index] for earlier_index in match.indexes[:position]]
                    )
                except OSError, UnavailableError:
                    raise
                except (Exception, pl.exceptions.PanicException) as error:  # noqa: BLE001
                    failed.append(index)
                    raise _report_failure(error, request.cost) from None
                drawn[index] = releases[index], request.question
        finally:
            answered = [
                (request, i) for request, i in zip(requests, match.indexes, strict=True) if i in releases
            ]
            new_indexes = self._commit_answers(drawn, failed, answered)
        for index in drawn.keys() - new_indexes:
            releases[index] = self.read_answer(index, drawn[index][1])
        charge = self.limits.sum_charges(self.entries, new_indexes)
        return [
            replace(
                self._build_published(index, releases[index], index in new_indexes, request.name),
                call_charge=charge,
            )
            for request, index in answered
        ]

    def record_charge(self, cost: dp.Cost) -> None:
        """Add to the total a release that read these rows, but whose answer another ledger stores."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        entry = Entry("", "", str(cost.epsilon), str(cost.delta), now, None, None, False, variant="")
        while True:
            with suppress(CommitConflictError):
                return self._commit_state([*self.entries, entry], self.names, {})

    def seal_answers(self, questions: Mapping[int, str]) -> None:
        """Re-encrypt the answers of these entries under their `questions`, and delete the earlier copies.

        For a declared release, give its declaration. It is then found by name only, and only while unedited.
        """
        old_names = {self.entries[index].file for index in questions}
        old_files = [file for file in self._table.files if file.name in old_names]
        answers = dict(self._table.scan(old_files).collect().rows())
        for index, question in questions.items():
            answers[index] = self._cipher.encrypt_answer(self.read_answer(index), question, sealed=True)
        entries = [
            replace(entry, sealed=True, failed=not self.matches_question(index, questions[index]))
            if index in questions
            else entry
            for index, entry in enumerate(self.entries)
        ]
        hashes = {index: self._cipher.hash_text(question) for index, question in questions.items()}
        names = {
            handle: pointer
            for handle, pointer in self.names.items()
            if hashes.get(pointer["entry"]) in (None, pointer["declaration"])
        }
        self._commit_state(entries, names, answers, old_files)
        self._table.discard(old_files)

    def _match_entries(self, requests: Sequence[ReleaseRequest]) -> EntryMatch:
        return match_entries(
            requests, self.entries, self._cipher.hash_text, self.read_answer, self.limits.composition
        )

    def _sum_new_charges(self, match: EntryMatch) -> dp.Cost:
        return self.limits.sum_charges(match.entries, range(len(self.entries), len(match.entries)))

    def _commit_charges(
        self, requests: Sequence[ReleaseRequest], on_charge: Callable[[dp.Cost], None]
    ) -> EntryMatch:
        while True:
            self._table.refresh()
            self._load()
            match = self._match_entries(requests)
            charges = match.entries[len(self.entries) :]
            self.limits.check(self.entries, charges)
            cost = self._sum_new_charges(match)
            try:
                self._commit_state(match.entries, self.names, {})
            except CommitConflictError:
                continue
            if charges:
                on_charge(cost)
            return match

    def _commit_answers(
        self,
        drawn: Mapping[int, tuple[dp.Release, str]],
        failed: Collection[int],
        answered: Sequence[tuple[ReleaseRequest, int]],
    ) -> set[int]:
        """Return the indexes of the entries whose answer this call stored."""
        names = {
            _build_release_key(request.name, request.period): {
                "entry": index,
                "declaration": self._cipher.hash_text(request.declaration),
            }
            for request, index in answered
            if request.name
        }
        while True:
            answers = {
                index: self._cipher.encrypt_answer(release, question, self.entries[index].sealed)
                for index, (release, question) in drawn.items()
                if not self.entries[index].file
            }
            entries = [
                replace(entry, failed=True) if index in failed and not entry.file else entry
                for index, entry in enumerate(self.entries)
            ]
            for index in answers:
                release, entry = drawn[index][0], replace(entries[index], failed=False)
                if _is_refusal(release) or release.reduced_cost:
                    cost = release.cost
                    entry = replace(
                        entry, failed=_is_refusal(release), epsilon=str(cost.epsilon), delta=str(cost.delta)
                    )
                    if entry.uses_gaussian_budget:
                        entry = entry.with_gaussian_cost(GaussianCost.from_laplace(cost))
                entries[index] = entry
            try:
                self._commit_state(entries, self.names | names, answers)
            except CommitConflictError:
                continue
            return set(answers)

    def _commit_state(
        self,
        entries: list[Entry],
        names: dict[str, dict[str, Any]],
        answers: Mapping[int, bytes],
        removed_files: Sequence[DataFile] = (),
    ) -> None:
        """Commit the changes to the loaded state. Reload the state, even after a `CommitConflictError`."""
        if (entries, names) == (self.entries, self.names) and not answers:
            return
        rows = pl.DataFrame(list(answers.items()), _ANSWER_SCHEMA, orient="row")
        files = [self._table.stage(rows)] if answers else []
        stored_entries = [
            asdict(replace(entry, file=files[0].name) if index in answers else entry)
            for index, entry in enumerate(entries)
        ]
        state = _INITIAL_STATE | {"entries": stored_entries, "names": names}
        try:
            self._table.commit(state, files, removed_files, schema=_ANSWER_SCHEMA)
        except CommitConflictError:
            self._table.refresh()
            self._load()
            # On S3, a commit that seemed to fail may have landed.
            self._table.discard(file for file in files if file not in self._table.files)
            raise
        self._load()
        for directory in self._marker_directories:
            directory.write(str(len(entries)), b"")
            for entry_count in _list_entry_counts(directory):
                if entry_count < len(entries):
                    directory.delete(str(entry_count))

    def _build_published(
        self, index: int, release: dp.Release, fresh: bool, name: str | None, outdated: bool = False
    ) -> Published:
        entry, protects = self.entries[index], None
        if entry.per_period and entry.period:
            period = Period.parse(entry.period)
            every = self.limits.every or period.every
            spent = self._by_period(every)
            paid = "; ".join(
                f"{spent[budget_period.label]} on {budget_period.label}"
                for budget_period in period.iter_overlapping(every)
            )
            protects = (
                f"It was paid from a budget that protects a person-{every}: one {release.person}'s rows in "
                f"one {every}. Reports have spent {paid}. Over a person's lifetime all releases add up to "
                f"{self.total}."
            )
        release_fields = {part.name: getattr(release, part.name) for part in fields(dp.Release)}
        at = datetime.fromisoformat(entry.at)
        return Published(
            **release_fields,
            released_at=at,
            fresh=fresh,
            name=name,
            period=entry.period,
            protects=protects,
            outdated=outdated,
        )


def _is_refusal(release: dp.Release) -> bool:
    """A refusal by a private check has no columns, and its warning is the reason."""
    return not release.table.width


def _report_failure(error: BaseException, cost: dp.Cost) -> HushlakeError:
    """Log the traceback of an unexpected error without its message, which can quote a cell."""
    cause = str(error)
    if not isinstance(error, HushlakeError):
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("A release failed with %s. Its message is withheld.\n%s", type(error).__name__, frames)
        cause = "The release failed with an internal error; please report it."
    return HushlakeError(f"{cause} Rows may have been read, so its charge of {cost} is not refunded.")


def _build_release_key(name: str, period: Period | None) -> str:
    return f"{name}/{period.label}" if period else name


def _list_entry_counts(directory: Directory) -> list[int]:
    return [int(file.base_name) for file in directory.list() if file.base_name.isdecimal()]
