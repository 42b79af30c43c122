"""Match requests to ledger entries: a stored answer, an open charge, or a new charge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from hushlake import dp
from hushlake.dp.composition import GaussianCost, require_gaussian_cost
from hushlake.dp.joint_costs import is_joint_charge_cheaper
from hushlake.errors import HushlakeError
from hushlake.releases.costs import Entry
from hushlake.releases.periods import Period


@dataclass(frozen=True)
class ReleaseRequest:
    question: str
    cost: dp.Cost
    draw: Callable[[Sequence[dp.Release]], dp.Release]
    """Reads the rows and adds noise. It receives the answers to the preceding requests."""
    refresh: bool = False
    data: str = ""
    """A fingerprint of the rows. An answer from other rows is neither returned nor silently replaced."""
    name: str | None = None
    declaration: str = ""
    period: Period | None = None
    per_period: bool = False
    variant: str = ""
    """What else determines the answer: the case of JSON keys, look-up tables, the time zone."""
    role: str | None = None
    """The role whose quota is charged."""
    asker: str | None = None
    """The name of the token that asks."""
    sealed: bool = False
    """The question holds personal data, so its answer is encrypted under the question itself."""
    matches_v1: Callable[[dp.Release], bool] = lambda _: True
    """Whether the answer of a version 1 entry, which has no `variant`, is an answer to this request."""
    compute_v1_key: Callable[[], tuple[str, str]] | None = None
    """Returns `question` and `data` as version 1 computed them, where those can differ."""
    gaussian_cost: GaussianCost | None = None
    joint_cost: dp.Cost | None = None
    pool: str | None = None
    """The id under which `joint_cost` covers later requests too. Without it, only those of one call."""


@dataclass
class EntryMatch:
    entries: list[Entry]
    """The ledger's entries, followed by the new charges."""
    indexes: list[int]
    """The entry of each request."""
    questions: list[str]
    """For each request, the text that decrypts its entry's answer."""


def match_entries(
    requests: Sequence[ReleaseRequest],
    entries: Sequence[Entry],
    hash_text: Callable[[str], str],
    read_answer: Callable[[int, str], dp.Release],
    composition: str,
) -> EntryMatch:
    match = EntryMatch(list(entries), [], [])
    by_question: dict[str, list[int]] = {}
    for index, entry in enumerate(entries):
        if not entry.failed:
            by_question.setdefault(entry.question, []).append(index)
    pool_members: dict[tuple[str | None, dp.Cost], dict[int, ReleaseRequest]] = {}
    has_v1_entries = any(entry.variant is None for entry in entries)
    now = datetime.now(UTC).isoformat(timespec="seconds")

    def find_newest_first(question: str, request: ReleaseRequest) -> list[tuple[int, Entry]]:
        # A declared release is later read by name alone, which cannot decrypt a sealed answer.
        candidates = ((index, match.entries[index]) for index in by_question.get(hash_text(question), []))
        return [(index, entry) for index, entry in candidates if not (entry.sealed and request.name)][::-1]

    def find_v1_entry(request: ReleaseRequest) -> tuple[int, str] | None:
        question, data = (
            request.compute_v1_key() if request.compute_v1_key else (request.question, request.data)
        )
        for index, entry in find_newest_first(question, request):
            is_candidate = entry.variant is None and entry.data == hash_text(data)
            if is_candidate and request.matches_v1(read_answer(index, question)):
                if (question, data) == (request.question, request.data):
                    # From now on the entry answers this variant only.
                    match.entries[index] = replace(entry, variant=hash_text(request.variant))
                return index, question
        return None

    def find_entry(request: ReleaseRequest) -> tuple[int, str] | None:
        variant, data = hash_text(request.variant), hash_text(request.data)
        same_question = [
            (index, entry)
            for index, entry in find_newest_first(request.question, request)
            if entry.variant in (variant, None)
        ]
        exact = [(i, entry) for i, entry in same_question if (entry.variant, entry.data) == (variant, data)]
        if not request.refresh:
            for index, entry in exact:
                if entry.file:
                    return index, request.question
            if has_v1_entries and (v1_entry := find_v1_entry(request)):
                return v1_entry
        if exact and not exact[0][1].file and _covers_request(exact[0][1], request):
            return exact[0][0], request.question
        dates = [entry.at for _, entry in same_question if entry.file and entry.data != data]
        if dates and not request.refresh:
            raise HushlakeError(
                f"This was answered on {dates[0][:10]}, but the file has changed since, or is now "
                f"read another way. Add --refresh to spend {request.cost} on a new answer."
            )
        return None

    def append_charge(request: ReleaseRequest) -> tuple[int, str]:
        entry = Entry(
            question=hash_text(request.question),
            data=hash_text(request.data),
            epsilon=str(request.cost.epsilon),
            delta=str(request.cost.delta),
            at=now,
            name=request.name,
            period=request.period.label if request.period else None,
            per_period=request.per_period,
            variant=hash_text(request.variant),
            role=request.role,
            asker=request.asker and hash_text(request.asker),
            sealed=request.sealed,
        )
        if composition == "gaussian" and not (request.per_period or request.pool):
            entry = entry.with_gaussian_cost(require_gaussian_cost(request.gaussian_cost))
        elif request.joint_cost:
            pool = request.pool, request.joint_cost
            pool_members.setdefault(pool, {})[len(match.entries)] = request
        by_question.setdefault(entry.question, []).append(len(match.entries))
        match.entries.append(entry)
        return len(match.entries) - 1, request.question

    for request in requests:
        index, question = find_entry(request) or append_charge(request)
        match.indexes.append(index)
        match.questions.append(question)
    for (pool, cost), members in pool_members.items():
        if pool or is_joint_charge_cheaper(cost, [(r.cost, r.gaussian_cost) for r in members.values()]):
            for index, request in members.items():
                match.entries[index] = replace(
                    match.entries[index].with_gaussian_cost(require_gaussian_cost(request.gaussian_cost)),
                    pool=pool or str(min(members)),
                    pool_epsilon=str(cost.epsilon),
                    pool_delta=str(cost.delta),
                )
    return match


def _covers_request(entry: Entry, request: ReleaseRequest) -> bool:
    """Return whether an open charge pays for `request`, whose composition may have been changed since."""
    return entry.mu_squared is None or bool(
        request.gaussian_cost and request.gaussian_cost.fits(entry.gaussian_cost)
    )
