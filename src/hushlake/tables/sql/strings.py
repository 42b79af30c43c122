"""Text functions. Patterns are literals, checked before any row is read."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl
from sqlglot import exp

from hushlake.tables.columns import evaluate_once
from hushlake.tables.sql.values import CallContext, FunctionCompiler, SqlValue, UnsupportedExpressionError

_MAX_TEXT_LENGTH = 2**30
_MAX_PADDING = 10_000


def _create_text_function(kind: str, build: Callable[..., pl.Expr], *names: str) -> FunctionCompiler:
    """Return a compiler for a function whose arguments are all text."""
    return lambda call: SqlValue(build(*(call.compile_as("text", name) for name in ("this", *names))), kind)


def _compile_search(predicate: Callable[[pl.Expr, pl.Expr], pl.Expr], call: CallContext) -> SqlValue:
    text, part = call.compile_as("text"), call.compile_as("text", "expression")
    if text.meta.root_names():
        return SqlValue(predicate(text, part), "bool")
    # Polars does not broadcast a constant NULL, which would fail on any batch of several rows.
    return SqlValue(
        evaluate_once(lambda text, part: predicate(text + part.str.head(0), part), text, part), "bool"
    )


def _validate_pattern(pattern: str) -> str:
    try:
        pl.Series(["x"]).str.contains(pattern)
    except pl.exceptions.PolarsError:
        raise UnsupportedExpressionError("its pattern is not valid, or is too large") from None
    return pattern


def _compile_like(call: CallContext, escape: str = "") -> SqlValue:
    token = f"{re.escape(escape)}.|." if escape else "."
    wildcards = {"%": ".*", "_": "."}
    parts = re.findall(token, call.get_literal("text", "expression"), re.S)
    pattern = "".join(wildcards.get(part) or pl.escape_regex(part[-1]) for part in parts)
    flags = "si" if isinstance(call.node, exp.ILike) else "s"
    predicate = call.compile_as("text").str.contains(_validate_pattern(f"(?{flags})^{pattern}$"))
    return SqlValue(~predicate if call.has_argument("negate") else predicate, "bool")


def _compile_escape(call: CallContext) -> SqlValue:
    if not isinstance(call.node.this, exp.Like | exp.ILike):
        raise UnsupportedExpressionError("it belongs after LIKE")
    return _compile_like(replace(call, node=call.node.this), call.get_literal("text", "expression"))


def _get_regex_arguments(call: CallContext, flags_argument: str) -> tuple[str, str]:
    flags = call.get_literal("text", flags_argument) if call.has_argument(flags_argument) else ""
    if set(flags) - set("gis"):
        raise UnsupportedExpressionError("its flags may be g, i and s")
    prefix = "".join(f"(?{flag})" for flag in flags if flag != "g")
    return _validate_pattern(prefix + call.get_literal("text", "expression")), flags


def _compile_regexp_match(template: str, call: CallContext) -> SqlValue:
    flags = "options" if call.has_argument("options") else "flag"
    return SqlValue(
        call.compile_as("text").str.contains(
            _validate_pattern(template.format(_get_regex_arguments(call, flags)[0]))
        ),
        "bool",
    )


def _compile_regexp_extract(call: CallContext) -> SqlValue:
    group = call.get_literal("int", "group") if call.has_argument("group") else 0
    if not 0 <= group <= 9:
        raise UnsupportedExpressionError("its group must be 0 to 9")
    pattern = _get_regex_arguments(call, "parameters")[0]
    extracted = evaluate_once(
        lambda t: pl.when(t.is_not_null()).then(t.str.extract(pattern, group).fill_null("")),
        call.compile_as("text"),
    )
    return SqlValue(extracted, "text")


def _compile_regexp_replace(call: CallContext) -> SqlValue:
    pattern, flags = _get_regex_arguments(call, "modifiers")
    replacement = re.sub(r"\\(\d)", r"${\1}", call.get_literal("text", "replacement").replace("$", "$$"))
    text = call.compile_as("text").str
    return SqlValue((text.replace_all if "g" in flags else text.replace)(pattern, replacement), "text")


def _compile_replace(call: CallContext) -> SqlValue:
    old, replacement = call.get_literal("text", "expression"), call.get_literal("text", "replacement")
    return SqlValue(
        call.compile_as("text").str.replace_all(old, replacement, literal=True)
        if old
        else call.compile_as("text"),
        "text",
    )


def _get_clamped_int(call: CallContext, name: str) -> pl.Expr:
    return call.compile_as("int", name).clip(-_MAX_TEXT_LENGTH, _MAX_TEXT_LENGTH)


def _slice_text(text: pl.Expr, first: pl.Expr, end: pl.Expr) -> pl.Expr:
    """Return the characters from 0-based index `first` up to `end`. Either may be out of range."""
    first, end = first.clip(0), end.clip(0)
    return pl.when(first.is_not_null() & end.is_not_null()).then(text.str.slice(first, (end - first).clip(0)))


def _count_characters(text: pl.Expr) -> pl.Expr:
    return text.str.len_chars().cast(pl.Int64)


def _compile_substring(call: CallContext) -> SqlValue:
    def extract_text(text: pl.Expr, start: pl.Expr, count: pl.Expr) -> pl.Expr:
        first = pl.when(start < 0).then(_count_characters(text) + start).otherwise(start - 1)
        return _slice_text(text, first + count.clip(upper_bound=0), first + count.clip(0))

    count = (
        _get_clamped_int(call, "length")
        if call.has_argument("length")
        else pl.lit(2 * _MAX_TEXT_LENGTH, pl.Int64)
    )
    return SqlValue(
        evaluate_once(extract_text, call.compile_as("text"), _get_clamped_int(call, "start"), count), "text"
    )


def _compile_left_or_right(call: CallContext) -> SqlValue:
    def extract_text(text: pl.Expr, count: pl.Expr) -> pl.Expr:
        kept_count = pl.when(count < 0).then(_count_characters(text) + count).otherwise(count)
        if isinstance(call.node, exp.Left):
            return _slice_text(text, kept_count * 0, kept_count)
        return _slice_text(text, _count_characters(text) - kept_count, _count_characters(text))

    return SqlValue(
        evaluate_once(extract_text, call.compile_as("text"), _get_clamped_int(call, "expression")), "text"
    )


def _compile_trim(call: CallContext) -> SqlValue:
    text = call.compile_as("text").str
    strip = {"LEADING": text.strip_chars_start, "TRAILING": text.strip_chars_end}
    characters = call.get_literal("text", "expression") if call.has_argument("expression") else " \u00a0"
    return SqlValue(strip.get(str(call.node.args.get("position")), text.strip_chars)(characters), "text")


def _compile_pad(call: CallContext) -> SqlValue:
    width = call.get_literal("int", "expression")
    fill = call.get_literal("text", "fill_pattern") if call.has_argument("fill_pattern") else " "
    if len(fill) != 1 or not 0 <= width <= _MAX_PADDING:
        raise UnsupportedExpressionError(f"it pads with one character, to at most {_MAX_PADDING:,}")
    text = call.compile_as("text").str.head(width).str
    return SqlValue((text.pad_start if call.has_argument("is_left") else text.pad_end)(width, fill), "text")


def _compile_split_part(call: CallContext) -> SqlValue:
    delimiter, index = call.get_literal("text", "delimiter"), call.get_literal("int", "part_index")
    if not delimiter or not 0 < abs(index) < _MAX_TEXT_LENGTH:
        raise UnsupportedExpressionError("it needs a separator, and parts count from 1")

    def extract_part(text: pl.Expr) -> pl.Expr:
        part_text = text.str.split(delimiter).list.get(index - (index > 0), null_on_oob=True)
        return pl.when(text.is_not_null()).then(part_text.fill_null(""))

    return SqlValue(evaluate_once(extract_part, call.compile_as("text")), "text")


def _compile_position(call: CallContext) -> SqlValue:
    substring = call.get_literal("text", "substr")

    def find_position(text: pl.Expr) -> pl.Expr:
        prefix = text.str.splitn(substring, 2).struct.field("field_0") if substring else text.str.head(0)
        return (_count_characters(prefix).fill_null(0) + 1) * text.str.contains(substring, literal=True).cast(
            pl.Int64
        )

    return SqlValue(evaluate_once(find_position, call.compile_as("text")), "int")


def _compile_concat(call: CallContext) -> SqlValue:
    parts = call.compile_arguments()
    separator = parts.pop(0).constant if isinstance(call.node, exp.ConcatWs) else ""
    if not isinstance(separator, str) or not parts:
        raise UnsupportedExpressionError("it needs a fixed separator in quotes, and something to join")
    texts = [call.convert(part, "text") for part in parts]
    return SqlValue(pl.concat_str(texts, separator=separator, ignore_nulls=True), "text")


FUNCTIONS: dict[type[exp.Expr] | str, FunctionCompiler] = {
    exp.DPipe: _create_text_function("text", pl.concat_str, "expression"),
    exp.Lower: _create_text_function("text", lambda text: text.str.to_lowercase()),
    exp.Upper: _create_text_function("text", lambda text: text.str.to_uppercase()),
    exp.Reverse: _create_text_function("text", lambda text: text.str.reverse()),
    exp.Length: _create_text_function("int", _count_characters),
    exp.StartsWith: partial(_compile_search, lambda text, start: text.str.starts_with(start)),
    exp.EndsWith: partial(_compile_search, lambda text, end: text.str.ends_with(end)),
    exp.Contains: partial(_compile_search, lambda text, part: text.str.contains(part, literal=True)),
    exp.Like: _compile_like,
    exp.ILike: _compile_like,
    exp.Escape: _compile_escape,
    exp.RegexpLike: partial(_compile_regexp_match, "{}"),
    exp.RegexpFullMatch: partial(_compile_regexp_match, "^(?:{})$"),
    exp.RegexpExtract: _compile_regexp_extract,
    exp.RegexpReplace: _compile_regexp_replace,
    exp.Replace: _compile_replace,
    exp.Substring: _compile_substring,
    exp.Left: _compile_left_or_right,
    exp.Right: _compile_left_or_right,
    exp.Trim: _compile_trim,
    exp.Pad: _compile_pad,
    exp.SplitPart: _compile_split_part,
    exp.StrPosition: _compile_position,
    exp.Concat: _compile_concat,
    exp.ConcatWs: _compile_concat,
}
