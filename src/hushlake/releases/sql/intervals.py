"""Interval arithmetic on released values: the range of an expression while each input is in its interval."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from hushlake.releases.sql.syntax import build_column

Floats = NDArray[np.float64]
Interval = tuple[Floats, Floats]
"""Lower and upper limits by row. NaN is SQL's null. A condition has 0 for false and 1 for true."""

_MONOTONIC = (exp.Round, exp.Trunc, exp.Floor, exp.Ceil, exp.Cast, exp.Exp, exp.Cbrt, exp.Sign, exp.Atan)
_MONOTONIC_IF_POSITIVE = (exp.Sqrt, exp.Ln)


class IntervalEvaluator:
    """`get_known` returns the interval of a column or of a noise-free expression, and None for other nodes.

    `apply_function` evaluates a node whose only column is the given array.
    """

    def __init__(
        self,
        get_known: Callable[[exp.Expr], Interval | None],
        apply_function: Callable[[exp.Expr, Floats], Floats],
    ) -> None:
        self._get_known, self._apply_function = get_known, apply_function

    def evaluate(self, node: exp.Expr) -> Interval:
        with np.errstate(all="ignore"):
            return self._get_known(node) or self._evaluate_operation(node)

    def _evaluate_operation(self, node: exp.Expr) -> Interval:
        match node:
            case exp.Paren():
                return self.evaluate(node.this)
            case exp.Nullif():  # Where it is null, so is the interval.
                return self.evaluate(node.this)
            case exp.Neg():
                return _negate(self.evaluate(node.this))
            case exp.Abs():
                return _take_absolute(self.evaluate(node.this))
            case exp.Add() | exp.Sub() | exp.Mul() | exp.Div():
                left, right = self.evaluate(node.this), self.evaluate(node.expression)
                if isinstance(node, exp.Add | exp.Sub):
                    right = _negate(right) if isinstance(node, exp.Sub) else right
                    return left[0] + right[0], left[1] + right[1]
                return _multiply(left, _invert(right) if isinstance(node, exp.Div) else right)
            case exp.Pow(expression=exp.Literal(is_number=True) as exponent):
                power = float(exponent.name)
                low, high = self.evaluate(node.this)
                low, high = _take_absolute((low, high)) if power % 2 == 0 else (low, high)
                return (low if power % 1 == 0 else np.maximum(low, 0)) ** power, high**power
            case exp.Least() | exp.Greatest():
                choose = np.fmin if isinstance(node, exp.Least) else np.fmax
                lows, highs = zip(*map(self.evaluate, (node.this, *node.expressions)), strict=True)
                return reduce(choose, lows), reduce(choose, highs)
            case exp.Coalesce():
                return reduce(_coalesce, map(self.evaluate, (node.this, *node.expressions)))
            case exp.Case() | exp.If():
                return self._evaluate_conditional(node)
            case exp.Log(this=exp.Literal(is_number=True) as base) if (
                node.expression and float(base.name) > 1
            ):
                return self._evaluate_monotonic(node, "expression", 0)
            case exp.Log() if not node.expression:
                return self._evaluate_monotonic(node, "this", 0)
        if isinstance(node, _MONOTONIC_IF_POSITIVE):
            return self._evaluate_monotonic(node, "this", 0)
        if isinstance(node, _MONOTONIC) and not (isinstance(node, exp.Cast) and node.to.is_type("boolean")):
            return self._evaluate_monotonic(node, "this", -np.inf)
        if isinstance(node, exp.Predicate | exp.Connector | exp.Not):
            return self._evaluate_condition(node)
        return np.array(-np.inf), np.array(np.inf)

    def _evaluate_monotonic(self, node: exp.Expr, argument: str, minimum: float) -> Interval:
        function = node.copy()
        function.set(argument, build_column("argument"))
        low, high = self.evaluate(node.args[argument])
        results = [self._apply_function(function, np.maximum(limit, minimum)) for limit in (low, high)]
        # The function is null where it overflows or has a pole.
        return (
            np.where(np.isnan(results[0]) & ~np.isnan(low), -np.inf, results[0]),
            np.where(np.isnan(results[1]) & ~np.isnan(high), np.inf, results[1]),
        )

    def _evaluate_condition(self, node: exp.Expr) -> Interval:
        if isinstance(node, exp.And | exp.Or):
            left, right = (np.nan_to_num(self.evaluate(side)[0]) for side in (node.this, node.expression))
            highs = [np.nan_to_num(self.evaluate(side)[1]) for side in (node.this, node.expression)]
            combine = np.minimum if isinstance(node, exp.And) else np.maximum
            return combine(left, right), combine(*highs)
        if not isinstance(node, exp.GT | exp.GTE | exp.LT | exp.LTE | exp.EQ | exp.NEQ):
            return np.array(0.0), np.array(1.0)
        (left_low, left_high), (right_low, right_high) = (
            self.evaluate(node.this),
            self.evaluate(node.expression),
        )
        is_above, is_below = left_low > right_high, left_high < right_low
        is_false, is_true = {
            exp.EQ: (is_above | is_below, np.array(False)),
            exp.NEQ: (np.array(False), is_above | is_below),
            exp.GT: (is_below, is_above),
            exp.GTE: (is_below, is_above),
        }.get(type(node), (is_above, is_below))
        return is_true.astype(float), (~is_false).astype(float)

    def _evaluate_conditional(self, node: exp.Expr) -> Interval:
        """Return the hull of the branches that the intervals do not rule out."""
        is_case = isinstance(node, exp.Case)
        low, high = self.evaluate(node.args.get("default" if is_case else "false") or exp.Null())
        for branch in reversed(node.args["ifs"] if is_case else [node]):
            has_subject = is_case and node.this
            condition = (
                exp.EQ(this=node.this.copy(), expression=branch.this.copy()) if has_subject else branch.this
            )
            is_certain, is_possible = (limit > 0 for limit in self.evaluate(condition))
            branch_low, branch_high = self.evaluate(branch.args["true"])
            low = np.where(is_certain, branch_low, np.where(is_possible, np.fmin(low, branch_low), low))
            high = np.where(is_certain, branch_high, np.where(is_possible, np.fmax(high, branch_high), high))
        return low, high


def _negate(interval: Interval) -> Interval:
    return -interval[1], -interval[0]


def _take_absolute(interval: Interval) -> Interval:
    low, high = interval
    return np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)


def _invert(interval: Interval) -> Interval:
    low, high = interval
    is_unbounded_below, is_unbounded_above = (low < 0) & (high >= 0), (low <= 0) & (high >= 0)
    return np.where(is_unbounded_below | (high == 0), -np.inf, 1 / high), np.where(
        is_unbounded_above, np.inf, 1 / low
    )


def _multiply(left: Interval, right: Interval) -> Interval:
    # A limit of zero times an infinite one is zero.
    products = [
        np.where((a == 0) & np.isinf(b) | np.isinf(a) & (b == 0), 0, a * b) for a in left for b in right
    ]
    return reduce(np.minimum, products), reduce(np.maximum, products)


def _coalesce(first: Interval, second: Interval) -> Interval:
    """An unbounded `first` may be a division by zero, so it includes `second`."""
    may_be_null = ~np.isfinite(first[0]) | ~np.isfinite(first[1])
    return (
        np.where(may_be_null, np.fmin(first[0], second[0]), first[0]),
        np.where(may_be_null, np.fmax(first[1], second[1]), first[1]),
    )
