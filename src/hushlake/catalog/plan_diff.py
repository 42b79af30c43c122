"""Compare a table's plan with the plan under which its rows were stored."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

from hushlake import tables
from hushlake.catalog.table_plan import READABLE_ACTIONS, ColumnPlan, TablePlan, get_stored_columns
from hushlake.catalog.table_state import TableState
from hushlake.config.masking import PiiConfig
from hushlake.errors import HushlakeError
from hushlake.pii import Rule
from hushlake.tables import ColumnType
from hushlake.tables.options import DECIMAL_FORMATS

_SENSITIVITIES = ("low", "normal", "high")


@dataclass(frozen=True)
class PlanEdit:
    column: str
    change: str
    stored_name: str | None = None
    """The stored column that holds the same values, if there is one."""
    from_lake: bool = True
    """Whether what is stored is enough to compute the new values."""


def find_plan_edits(plan: TablePlan, state: TableState, *, rescan: bool = False) -> list[PlanEdit]:
    """Return the edits that would make new rows inconsistent with stored ones.

    A new source column is not an edit. With `rescan`, every `spans` column counts as edited.
    """
    stored = get_stored_columns(state)
    if not stored:
        return []
    settings = PiiConfig.model_validate(state.pii)
    plan_edits, by_origin = [], defaultdict(list)
    for name, old in stored.items():
        by_origin[old.origin].append(name)
    for name, new in plan.columns.items():
        same_origin = by_origin[new.origin]
        stored_name = name if name in same_origin else next(iter(same_origin), None)
        if stored_name is None:
            plan_edits.append(PlanEdit(name, "new", from_lake=False))
            continue
        old, is_unmasked = stored[stored_name], not state.masked.get(stored_name)
        if is_unmasked:
            old = replace(old, whole=new.whole)
        changes = [f"renamed from {stored_name}"] if stored_name != name else []
        changes += [
            f"{field} {getattr(old, field)} -> {getattr(new, field)}"
            for field in ("type", "format", "timezone", "pii")
            if getattr(old, field) != getattr(new, field)
        ]
        if old.rule.action != new.rule.action:
            changes.append(f"action {old.rule.action} -> {new.rule.action}")
        if old.action_name == new.action_name and old.whole != new.whole:
            changes.append(f"is now {plan.roles[name]}")
        if old.whole and new.whole and (old.key_name or stored_name) != (new.key_name or stored_name):
            changes += [] if is_unmasked else [f"is now masked like {new.key_name or name}"]
        if new.action_name == "spans" and settings != plan.pii_config:
            changes.append("[pii] settings changed")
        elif new.action_name == "spans" and rescan:
            changes.append("scanned again")
        if inputs := _find_changed_inputs(plan, stored, new):
            changes.append(f"reads {', '.join(inputs)}, which changed")
        if changes:
            # Masking a pseudonym or a partial value again could detect it as PII and corrupt it.
            rewriting_actions = {Rule(action).name for action in settings.actions.values()} - {
                "redact",
                "keep",
                "detect",
            }
            repeatable = not (rewriting_actions or old.whole) and _is_at_least_as_strict(
                plan.pii_config, settings
            )
            is_derivable = not inputs and _can_derive_from_stored(old, new, is_unmasked, repeatable)
            plan_edits.append(PlanEdit(name, ", ".join(changes), stored_name, is_derivable))
    planned_origins = {column.origin for column in plan.columns.values()}
    plan_edits += [
        PlanEdit(name, "removed") for name, old in stored.items() if old.origin not in planned_origins
    ]
    plan_edits += [
        PlanEdit(name, "new", from_lake=False) for name, column in plan.pending.items() if column.expr
    ]
    return plan_edits


def validate_table_formats(plan: TablePlan) -> None:
    """Raise if the table's `decimal` or `date_order` would have no effect, since stored formats hold."""
    config, decimal_formats, date_formats = plan.config, {}, {}
    for name, column in plan.columns.items():
        base_format = ColumnType(column.type, column.format).base_format
        if column.source and column.type == "float":
            decimal_formats[name] = base_format or "decimal_point"
        elif column.source and base_format in ("dmy", "mdy"):
            date_formats[name] = base_format
    for setting, expected, formats in (
        ("decimal", DECIMAL_FORMATS.get(config.decimal or ""), decimal_formats),
        ("date_order", config.date_order, date_formats),
    ):
        if expected and formats and expected not in formats.values():
            name, actual = next(iter(formats.items()))
            raise HushlakeError(
                f"`{setting}` of table {plan.table!r} applies to no column: {name!r} keeps its format, "
                f'{actual}. To parse stored rows again, set format = "{expected}" on those columns and run '
                f"`hushlake rebuild {plan.table}`. For some files only, move the setting to `files`."
            )


def _find_changed_inputs(plan: TablePlan, stored: Mapping[str, ColumnPlan], column: ColumnPlan) -> list[str]:
    """The columns that an expression reads, if they no longer give it the values that they did."""

    def get_parse_settings(columns: Mapping[str, ColumnPlan]) -> dict[str, object]:
        by_name: dict[str, object] = {
            name: (c.origin, c.type, c.format, c.timezone) for name, c in columns.items()
        }
        return {c.source: by_name[name] for name, c in columns.items() if c.source} | by_name

    if column.expr is None or (old := get_parse_settings(stored)) == (
        new := get_parse_settings(plan.columns)
    ):
        return []
    earlier = dict(takewhile(lambda item: item[1] is not column, plan.columns.items()))
    return [
        name
        for name in tables.list_expression_columns(column.expr, [*new, *plan.pending])
        if old.get(name) != new.get(name)
        or (name in earlier and _find_changed_inputs(plan, stored, earlier[name]))
    ]


def _can_derive_from_stored(old: ColumnPlan, new: ColumnPlan, is_unmasked: bool, is_stricter: bool) -> bool:
    if new.action == "drop":
        return True
    if (
        (old.type, new.type) == ("int", "float")
        and old.action_name in READABLE_ACTIONS
        and new.format in (None, old.format)
    ):
        old = replace(old, type=new.type, format=new.format)
    if (old.type, old.format, old.timezone) != (new.type, new.format, new.timezone):
        return new.action_name == "redact" and old.action != "drop"
    if old.action in ("keep", "detect") or (old.action_name == "spans" and is_unmasked):
        return True
    if old.action_name == new.action_name == "spans":
        return is_stricter and old.whole == new.whole and new.holds in (None, old.holds)
    return new.rule == old.rule or new.rule.narrows(old.rule)


def _is_at_least_as_strict(new: PiiConfig, old: PiiConfig) -> bool:
    """Whether everything that `old` masked, `new` masks in the same way."""
    return (
        all(
            wide is None or (narrow is not None and set(narrow) <= set(wide))
            for narrow, wide in ((old.types, new.types), (old.countries, new.countries))
        )
        and set(new.allow) <= set(old.allow)
        and set(old.custom) <= set(new.custom)
        and old.ner in (None, new.ner)
        and _SENSITIVITIES.index(old.sensitivity or "normal")
        <= _SENSITIVITIES.index(new.sensitivity or "normal")
        and old.actions == new.actions
    )


def find_newly_hidden_columns(before: Mapping[str, ColumnPlan], after: Mapping[str, ColumnPlan]) -> list[str]:
    """The columns that were readable, and whose values no column shows after an edit."""
    readable = {new.origin for new in after.values() if new.action_name in READABLE_ACTIONS}
    return [
        name
        for name, old in before.items()
        if old.action_name in READABLE_ACTIONS and old.origin not in readable
    ]
