"""Parse SQL, with size limits that keep the parser and later tree traversals within the recursion limit."""

import logging
from itertools import accumulate

import sqlglot
from sqlglot import exp

from hushlake.errors import HushlakeError

MAX_CHARACTERS = 500_000
MAX_BRACKETS = 25
MAX_DEPTH = 100
_BRACKET_DEPTH_CHANGES = {
    "L_PAREN": 1,
    "L_BRACKET": 1,
    "L_BRACE": 1,
    "R_PAREN": -1,
    "R_BRACKET": -1,
    "R_BRACE": -1,
}
_TOO_DEEP_MESSAGE = (
    f"SQL may nest {MAX_BRACKETS} brackets and {MAX_DEPTH} steps deep, which is the limit. Split it up."
)

logging.getLogger("sqlglot").addHandler(logging.NullHandler())  # Its warnings duplicate this module's errors.


class SqlSyntaxError(HushlakeError):
    """The text is not valid SQL. The message is a predicate, to which the caller prepends a subject."""


def parse_statements(sql: str) -> list[exp.Expr]:
    if len(sql) > MAX_CHARACTERS:
        raise HushlakeError(f"SQL may have {MAX_CHARACTERS:,} characters, which is the limit. Split it up.")
    dialect = sqlglot.Dialect.get_or_raise("duckdb")
    try:
        sql.encode()
        tokens = dialect.tokenize(sql)
        if (
            max(
                accumulate(_BRACKET_DEPTH_CHANGES.get(token.token_type.name, 0) for token in tokens),
                default=0,
            )
            > MAX_BRACKETS
        ):
            raise HushlakeError(_TOO_DEEP_MESSAGE)
        # The parser reads date(date(…)) twice at each level, so its work is bounded too.
        trees = dialect.parser(max_nodes=5000 + 20 * len(tokens)).parse(tokens, sql)
    except sqlglot.ParseError as error:
        if "AST nodes" in str(error):
            raise HushlakeError(_TOO_DEEP_MESSAGE) from None
        locations = (f" at line {e['line']}, near {e['highlight'][:60]!r}" for e in error.errors)
        raise SqlSyntaxError(f"has a syntax error{next(locations, '')}") from None
    except sqlglot.TokenError:
        raise SqlSyntaxError("cannot be read. Look for an unclosed quote") from None
    except RecursionError:
        raise HushlakeError(_TOO_DEEP_MESSAGE) from None
    except LookupError, ValueError, TypeError, AttributeError, AssertionError, ArithmeticError:
        # sqlglot builds some functions before it has checked their arguments.
        raise SqlSyntaxError("has a syntax error") from None
    level = roots = [tree for tree in trees if tree and not isinstance(tree, exp.Semicolon)]
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level for child in node.iter_expressions()]
    if level:
        raise HushlakeError(_TOO_DEEP_MESSAGE)
    return roots
