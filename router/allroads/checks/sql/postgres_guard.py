"""Decides from its text whether a query may be sent to PostgreSQL.

A read-only transaction is not enough: it still lets a function read files, take locks, end other sessions or
write over a second connection. So a query may call only the functions listed here. Calls are found in the
text itself, and any syntax that leaves doubt about where a string or a comment ends is refused.
"""

import re
from typing import NamedTuple

_FUNCTION_NAMES = """
    abs age array_agg array_length array_to_string avg bool_and bool_or btrim cardinality cbrt ceil ceiling
    char_length character_length concat concat_ws corr count covar_pop covar_samp cume_dist date date_part
    date_trunc dense_rank div every exp extract first_value floor initcap json_agg json_build_object jsonb_agg
    jsonb_array_length jsonb_build_object jsonb_typeof lag last_value lead left length ln log lower ltrim
    make_date max min mod mode now nth_value ntile percent_rank percentile_cont percentile_disc position power
    rank replace reverse right round row_number rtrim sign split_part sqrt starts_with stddev stddev_pop
    stddev_samp string_agg strpos substr substring sum to_char to_date to_number to_timestamp trim trunc
    upper var_pop var_samp variance width_bucket
"""
_KEYWORDS_BEFORE_BRACKETS = """
    all and any array as between by case cast char coalesce cube decimal distinct else except exists filter
    from greatest group grouping having ilike in intersect join lateral least like limit materialized not
    nullif numeric offset on or over rollup row select sets some then timestamp union using values varchar
    varying when where
"""
_MAY_BE_CALLED = frozenset((_FUNCTION_NAMES + _KEYWORDS_BEFORE_BRACKETS).split())
_STRING_OR_COMMENT = re.compile(r"""("[^"]*")|'[^']*'|--[^\n\r]*|/\*(?:[^*/]|\*(?!/)|/(?!\*))*+\*/""")
_NAME = r'(?:"[^"]*"|\w++)'
# In turn: quoting that is not plain, a second statement, `(x).function`, and `schema.function(x)`.
_REFUSED = re.compile(rf"""[$';\0]|/\*|[&"]"|[)\]]\s*+\.|\.\s*+{_NAME}\s*+\(""")


class Names(NamedTuple):
    """The names in a query, as PostgreSQL reads them."""

    all: set[str]
    called: set[str]
    dotted: set[str]
    """Those after a dot. `t.name` calls the function `name` if the table has no such column."""
    operators: str


def names_if_allowed(sql: str) -> Names | None:
    """Return the names in a query, or None if it has a call, a system table or syntax that is not allowed."""
    bare = _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", sql).strip().removesuffix(";")
    # PostgreSQL takes any character outside ASCII as part of a name, and a backslash may escape a quote.
    if "\\" in sql or _REFUSED.search(bare) or re.search(r"[^\w\0-\x7f]", bare):
        return None
    names = Names(set(), set(), set(), " ".join(re.findall(r"[-+*/<>=~!@#%^&|`?]+", bare)))
    for dot, written, bracket in re.findall(rf"(\.\s*+)?({_NAME})(\s*+\()?", bare):
        name = written[1:-1] if written[0] == '"' else written.lower()
        names.all.add(name)
        names.dotted.update([name] * bool(dot))
        names.called.update([name] * bool(bracket))
    is_system = any(name.startswith(("pg_", "information_schema")) for name in names.all)
    return names if names.called <= _MAY_BE_CALLED and not is_system else None
