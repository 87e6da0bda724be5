"""Decides whether an error is surely the query's fault, and not the schema's or the translation's."""

import re

from sqlglot import exp

from allroads.checks.sql.parsing import aliases, names, table_names
from allroads.checks.sql.schema import Schema
from allroads.checks.sql.translation import may_be_value

PLACEHOLDER = re.compile(r"[{}?$@…]|%s|%\(|(?<![:\w]):\w|<[\w -]+>|\.\.\.")
_MISSING = re.compile(r"(?:no such (table|column): |table .* has no (column) named )(.+)")
_AMBIGUOUS = "ambiguous column name: "
_WRONG_IN_SQLITE = re.compile(
    r"misuse of (?:aliased )?(?:aggregate|window)|aggregate functions are not allowed|sub-select returns"
    r"|do not have the same number of result columns|BY term (?:out of range|does not match)"
    r"|clause should come after"
)
_SYSTEM_TABLE = re.compile(r"(?:sqlite|pg|pragma|all|dba|svv|stl)_|sys|dual$|dbstat$|user_tab|v\$")
_SYSTEM_SCHEMAS = {"information_schema", "pg_catalog", "sys", "mysql", "performance_schema", "system"}
_BUILT_IN_COLUMN = re.compile(
    r"_|(?:current|session|system|utc)_|(?:rownum|rowid|level|sysdate|systimestamp|user|ctid|xmin|xmax|oid"
    r"|tableoid|nextval|currval|default|all)$"
)
_DATE_UNITS = {"year", "quarter", "month", "week", "day", "hour", "minute", "second", "yy", "mm", "dd"}
_MAKES_COLUMNS = (
    exp.Lateral, exp.Unnest, exp.Pivot, exp.Values, exp.Qualify, exp.Lambda, exp.Connect, exp.Dot,
    exp.OnConflict, exp.Returning,
)  # fmt: skip


def is_fault_of_query(error: str, tree: exp.Expr, schema: Schema) -> bool:
    """Return whether SQLite's error in compiling a statement shows that the statement is wrong."""
    is_native = schema.dialect == "sqlite"
    if not is_native and _may_be_lost_in_translation(tree):
        return False
    if missing := _MISSING.match(error):
        qualifier, _, name = missing[3].lower().rpartition(".")
        if missing[1] == "table":
            return is_surely_no_table(name, tree, schema)
        return _is_surely_no_column(name, tree, schema) and (
            is_native or _is_plain_column(qualifier, name, tree, schema)
        )
    if error.startswith(_AMBIGUOUS):
        # Other dialects look for such a name among the result columns first.
        name = error.removeprefix(_AMBIGUOUS).lower()
        uses = [each for each in tree.find_all(exp.Column) if each.name.lower() == name and not each.table]
        is_early = any(not each.find_ancestor(exp.Order, exp.Group, exp.Having) for each in uses)
        is_merged = any(join.args.get("using") or join.method for join in tree.find_all(exp.Join))
        return is_native or (is_early and not is_merged and name not in aliases(tree))
    return is_native and bool(_WRONG_IN_SQLITE.search(error))


def is_surely_no_table(name: str, tree: exp.Expr, schema: Schema) -> bool:
    """Return whether a table that the schema lacks cannot be one that the request left out."""
    uses = [table for table in tree.find_all(exp.Table) if table.name.lower() == name]
    qualifiers = {table.db.lower() for table in uses} - {"", "public", "main", "dbo"}
    is_elsewhere = qualifiers - {table.qualifier for table in schema.tables.values()}
    if not uses or is_elsewhere or qualifiers & _SYSTEM_SCHEMAS or _SYSTEM_TABLE.match(name):
        return False
    parents = {key.parent for table in schema.tables.values() for key in table.foreign_keys}
    if schema.is_partial or schema.may_lack_tables or name in {*parents, *schema.views, *aliases(tree)}:
        return False
    # "How many singers?" does not suggest a table `singers` beside the table `singer`.
    if _singular(name) in map(_singular, schema.tables):
        return not _is_named_in(schema.prose, name, "table|view")
    text = " ".join([schema.prose, *(table.definition for table in schema.tables.values())]).lower()
    return not re.search(rf"\b{re.escape(_singular(name)).replace('_', '[_ ]')}(?:e?s|e|y|ies)?\b", text)


def _is_surely_no_column(name: str, tree: exp.Expr, schema: Schema) -> bool:
    tables = [schema.tables[each] for each in table_names(tree) & schema.tables.keys()]
    if schema.is_partial or not tables or any(table.is_partial or table.is_ambiguous for table in tables):
        return False
    for table in tables:
        # The name is in a comment, or in a part of the definition that was misread.
        own_text = re.sub(r"(?i)\breferences\s[^()]{1,200}\([^()]*\)", "", table.definition)
        if name not in table.columns and re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", own_text):
            return False
    uses = [column for column in tree.find_all(exp.Column) if column.name.lower() == name]
    may_be_string = any(not use.table and use.this.args.get("quoted") and may_be_value(use) for use in uses)
    if may_be_string and schema.dialect in ("sqlite", ""):
        return False
    return not _is_named_in(schema.prose, name, "columns?|fields?|attributes?|added|also ha(?:s|ve)")


def _is_plain_column(qualifier: str, name: str, tree: exp.Expr, schema: Schema) -> bool:
    """Return False if another dialect may read the name as an alias, a field, a unit or a built-in."""
    uses = [column for column in tree.find_all(exp.Column) if column.name.lower() == name]
    is_field = any(qualifier in table.columns for table in schema.tables.values())
    is_field &= qualifier not in aliases(tree) | table_names(tree)
    # Such a name may be given to a computed column, as `count` is in PostgreSQL.
    functions = {node.key for node in tree.find_all(exp.Func)}
    return (
        (bool(uses) or not isinstance(tree, exp.Query))
        and not is_field
        and not _BUILT_IN_COLUMN.match(name)
        and name not in aliases(tree) | names(tree.find_all(exp.Table)) | functions
        and not (name in _DATE_UNITS and any(isinstance(use.parent, exp.Func) for use in uses))
        and not any(isinstance(use.parent, exp.Anonymous) or use.args.get("db") for use in uses)
    )


def _may_be_lost_in_translation(tree: exp.Expr) -> bool:
    renames_columns = any(
        alias.columns and not isinstance(alias.parent, exp.CTE) for alias in tree.find_all(exp.TableAlias)
    )
    has_distinct_on = any(each.args.get("on") for each in tree.find_all(exp.Distinct))
    is_joined_write = not isinstance(tree, exp.Query) and len([*tree.find_all(exp.Table)]) > 1
    is_joined_write |= isinstance(tree, exp.Update | exp.Delete) and bool(tree.find(exp.TableAlias))
    return renames_columns or has_distinct_on or is_joined_write or bool(tree.find(*_MAKES_COLUMNS))


def _is_named_in(prose: str, name: str, kinds: str) -> bool:
    """Return whether the prose has a name as an identifier, or in a sentence about such `kinds` of thing."""
    prose, word = prose.lower(), re.escape(name).replace("_", "[_ ]")
    if ("_" in name and name in prose) or re.search(rf"[`\"'.]{word}\b|(?m:^\W{{0,40}}{word}\b)", prose):
        return True
    sentences = re.split(r"[.?!]\s|\n\n", prose)
    return any(re.search(rf"\b{word}\b", each) and re.search(rf"\b(?:{kinds})\b", each) for each in sentences)


def _singular(name: str) -> str:
    return re.sub(r"(?<=...)(?:ies|es|s|e|y)$", "", name)
