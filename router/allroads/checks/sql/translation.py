"""Rewrites a query so that SQLite can run it, and says whether it then still means the same."""

import re

from sqlglot import exp

from allroads.checks.sql.parsing import aliases, names, parse, table_names
from allroads.checks.sql.schema import ColumnType, Schema, TableSchema

COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.In, exp.Like, exp.ILike)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?: \d\d:\d\d:\d\d)?")
_MAX_VIEWS = 20
_QUOTES_MAY_BE_STRINGS = ("sqlite", "")
_DEFAULT_QUALIFIERS = ("", "public", "main", "dbo")
_DATE_PARTS = {"year": "%Y", "month": "%m", "day": "%d"}
_SAME_EVERYWHERE = frozenset((
    *COMPARISONS, exp.Select, exp.From, exp.Where, exp.Group, exp.Having, exp.Order, exp.Ordered, exp.Limit,
    exp.Offset, exp.Fetch, exp.LimitOptions, exp.Join, exp.Table, exp.TableAlias, exp.Alias, exp.Column,
    exp.Identifier, exp.Star, exp.Literal, exp.Null, exp.Boolean, exp.Paren, exp.Subquery, exp.With, exp.CTE,
    exp.Union, exp.Except, exp.Intersect, exp.Distinct, exp.And, exp.Or, exp.Not, exp.Is, exp.Exists,
    exp.Add, exp.Sub, exp.Mul, exp.Neg, exp.Case, exp.If, exp.Coalesce, exp.Nullif, exp.Count, exp.Sum,
    exp.Avg, exp.Min, exp.Max, exp.Abs, exp.Round, exp.Lower, exp.Upper, exp.Filter, exp.Window,
    exp.WindowSpec, exp.RowNumber, exp.Rank, exp.DenseRank, exp.Lag, exp.Lead, exp.Tuple, exp.NullSafeEQ,
    exp.NullSafeNEQ, exp.Var, exp.Extract, exp.Year, exp.Month, exp.Day, exp.TsOrDsToDate,
))  # fmt: skip
_CLOCK_OR_CHANCE = re.compile(
    r"'(?:now|today|tomorrow|yesterday|localtime|utc)'|\bcurrent_(?:date|time|timestamp)\b|\blocaltime"
    r"|\b(?:now|rand|random|age|tablesample)\s*\(|\b(?:date|time|datetime|julianday|unixepoch)\s*\(\s*\)"
    r"|\bstrftime\s*\(\s*'[^']*'\s*\)",
    re.IGNORECASE,
)


def depends_on_clock_or_chance(text: str) -> bool:
    return bool(_CLOCK_OR_CHANCE.search(text))


def add_views(tree: exp.Expr, schema: Schema) -> str:
    """Define the views that a query uses as CTEs, so that they count as part of it. Return their text."""
    texts = []
    for _ in range(_MAX_VIEWS if isinstance(tree, exp.Query) and schema.views else 0):
        name = min(table_names(tree) & schema.views.keys(), default="")
        if not name or len(view := parse(schema.views[name], schema.dialect)) != 1:
            break
        cte = exp.CTE(this=view[0], alias=exp.TableAlias(this=exp.to_identifier(name)))
        tree.set("with_", tree.args.get("with_") or exp.With())
        tree.args["with_"].set("expressions", [cte, *tree.args["with_"].expressions])
        texts.append(schema.views[name])
    return "\n".join(texts)


def read_quoted_strings(tree: exp.Expr, text: str, schema: Schema) -> None:
    """Turn each unknown "name" that stands for a value into a string, as SQLite does."""
    if schema.dialect not in _QUOTES_MAY_BE_STRINGS or '"' not in text:
        return
    tables = table_names(tree) & schema.tables.keys()
    known = aliases(tree).union(*(schema.tables[name].columns for name in tables))
    for column in [*tree.find_all(exp.Column)]:
        is_unknown = f'"{column.name}"' in text and column.name.lower() not in known
        if is_unknown and not column.table and column.this.args.get("quoted") and may_be_value(column):
            column.replace(exp.Literal.string(column.name))


def may_be_value(column: exp.Expr) -> bool:
    """Return whether a string would make sense in the place of a column."""
    parent = column.parent
    if isinstance(parent, COMPARISONS):
        return column.arg_key != "this" or isinstance(parent.args.get("expression"), exp.Column)
    if isinstance(parent, exp.Select):
        return isinstance(parent.parent, exp.SetOperation)
    return not isinstance(parent, exp.Ordered | exp.Group | exp.Distinct | exp.Is | exp.Sum | exp.Avg)


def rewrite(tree: exp.Expr, schema: Schema) -> bool:
    """Rewrite a query for the sandbox. Return whether it surely means there what it means in its dialect."""
    tables = [schema.tables[name] for name in table_names(tree) & schema.tables.keys()]
    is_sure = not any(table.is_ambiguous for table in tables)
    for node in tree.find_all(exp.Table, exp.Column):
        if isinstance(node, exp.Table) and node.db:
            table = schema.tables.get(node.name.lower())
            allowed = [table.qualifier] if table and table.qualifier else _DEFAULT_QUALIFIERS
            is_sure &= node.db.lower() in allowed
        node.set("db", None)
        node.set("catalog", None)
    _rewrite_counts(tree, schema)
    _rewrite_quoted_integers(tree, schema)
    if schema.dialect == "sqlite":
        # sqlglot changes a cast to any other type.
        casts = tree.find_all(exp.Cast)
        return is_sure and all(cast.to.is_type("int", "float", "double", "text") for cast in casts)
    dates = {
        name
        for table in tables
        for name, column in table.columns.items()
        if column.type in (ColumnType.DATE, ColumnType.TIMESTAMP)
    }
    _rewrite_date_literals(tree, dates)
    is_sure &= all(_means_the_same(node, schema.dialect, dates) for node in tree.walk())
    _rewrite_date_parts(tree)
    return is_sure


def _source(column: exp.Column, schema: Schema) -> tuple[str, TableSchema] | None:
    """Return the alias and the table of a column, if it surely belongs to a table of its own SELECT."""
    select = column.parent_select
    if not select or not select.args.get("from_"):
        return None
    ctes = {cte.alias.lower() for cte in column.root().find_all(exp.CTE)}
    found = []
    for clause in (select.args["from_"], *select.args.get("joins", ())):
        source, alias = clause.this, clause.this.alias_or_name.lower()
        if column.table.lower() in ("", alias):
            name = source.name.lower()
            is_plain = isinstance(source, exp.Table) and not source.alias_column_names and name not in ctes
            if not is_plain or name not in schema.tables:
                return None
            found += [(alias, schema.tables[name])] * (column.name.lower() in schema.tables[name].columns)
    return found[0] if len(found) == 1 else None


def _rewrite_counts(tree: exp.Expr, schema: Schema) -> None:
    """Write a count of a column that is never NULL as COUNT(*), so that equal conditions look alike."""
    for count in [*tree.find_all(exp.Count)]:
        column, select = count.this, count.parent_select
        if select and isinstance(column, exp.Column) and (source := _source(column, schema)):
            name, table = column.name.lower(), source[1]
            has_outer_join = any(join.side or join.kind == "OUTER" for join in select.find_all(exp.Join))
            if (name in table.primary_key or table.columns[name].not_null) and not has_outer_join:
                column.replace(exp.Star())


def _rewrite_quoted_integers(tree: exp.Expr, schema: Schema) -> None:
    """Write `year > '2009'` as `year > 2009`, where the database gives both the column's type."""
    types = [ColumnType.INTEGER, ColumnType.REAL, *[ColumnType.TEXT] * (schema.dialect == "sqlite")]
    for literal in tree.find_all(exp.Literal):
        condition = literal.parent
        if not isinstance(condition, COMPARISONS) or isinstance(condition, exp.Like | exp.ILike):
            continue
        if isinstance(column := condition.this, exp.Column) and re.fullmatch(
            r"[1-9][0-9]{0,8}", literal.name
        ):
            source = _source(column, schema)
            if source and source[1].columns[column.name.lower()].type in types:
                literal.set("is_string", False)


def _rewrite_date_literals(tree: exp.Expr, dates: set[str]) -> None:
    """Write dates as the made-up rows do, with no time at midnight, so that text order is time order."""
    for literal in [*tree.find_all(exp.Literal)]:
        if literal.is_string and ISO_DATE.fullmatch(literal.name):
            parent = literal.parent
            if dates:
                literal.set("this", literal.name.removesuffix(" 00:00:00"))
            is_typed = isinstance(parent, exp.Cast) and parent.to.is_type(*exp.DataType.TEMPORAL_TYPES)
            if parent and is_typed and len(literal.name) == len("2000-01-01"):
                parent.replace(literal)


def _rewrite_date_parts(tree: exp.Expr) -> None:
    for node in [*tree.find_all(exp.Extract, exp.Year, exp.Month, exp.Day)]:
        part, date = (node.name, node.expression) if isinstance(node, exp.Extract) else (node.key, node.this)
        if form := _DATE_PARTS.get(part.lower()):
            date = date.this if isinstance(date, exp.TsOrDsToDate) else date
            text = exp.Anonymous(this="strftime", expressions=[exp.Literal.string(form), date])
            # It needs no test of its own by a mutant.
            text.meta["added"] = True
            node.replace(exp.Cast(this=text, to=exp.DataType.build("int")))


def _means_the_same(node: exp.Expr, dialect: str, dates: set[str]) -> bool:
    """Return whether one node means in SQLite what it does in another dialect."""
    match node:
        case exp.Div():
            # Dialects differ on whether integers divide to an integer.
            factors = [node.left.unnest(), node.right.unnest()]
            factors += [f for each in factors if isinstance(each, exp.Mul) for f in each.flatten()]
            return any(each.is_number and not each.is_int for each in factors)
        case exp.Avg() if dialect == "tsql":
            return False
        case exp.Extract():
            return node.name.lower() in _DATE_PARTS
        case exp.TsOrDsToDate():
            return isinstance(node.parent, exp.Year | exp.Month | exp.Day)
        case exp.Add() | exp.Sub():
            sides = (node.left, node.right)
            is_date = any(names(each.find_all(exp.Column)) & dates for each in sides)
            return not is_date and not any(each.is_string for each in sides)
        case exp.Literal() if node.is_string and isinstance(node.parent, exp.Like | exp.ILike):
            return not re.search(r"[\\\[]", node.name) and node.parent.this.name.lower() not in dates
        case exp.Literal() if isinstance(node.parent, COMPARISONS):
            is_date = any(each.name.lower() in dates for each in node.parent.iter_expressions())
            return not is_date or bool(ISO_DATE.fullmatch(node.name))
        case exp.LimitOptions():
            return not node.args.get("percent") and not node.args.get("with_ties")
        case exp.Distinct():
            return not node.args.get("on")
    return type(node) in _SAME_EVERYWHERE


def may_be_refused(tree: exp.Expr, schema: Schema) -> bool:
    """Return whether a statement relies on something that SQLite allows, and its own dialect may not."""
    if schema.dialect in ("", "sqlite"):
        return False
    if schema.dialect == "postgres" and (_mixes_types(tree, schema) or not _has_exact_names(tree, schema)):
        return True
    return any(
        not _groups_all_columns(select, schema) or _filters_on_alias(select, schema.dialect)
        for select in tree.find_all(exp.Select)
    )


def _mixes_types(tree: exp.Expr, schema: Schema) -> bool:
    """Return whether a column is compared with a constant of another type, as in `is_paid = 1`."""
    for condition in tree.find_all(*COMPARISONS):
        sides = [*condition.iter_expressions()]
        for column in sides:
            if isinstance(column, exp.Column) and (source := _source(column, schema)):
                kind = source[1].columns[column.name.lower()].type
                if kind in (ColumnType.TEXT, ColumnType.BOOLEAN) and any(each.is_number for each in sides):
                    return True
                is_number = kind in (ColumnType.INTEGER, ColumnType.REAL)
                if is_number and any(isinstance(each, exp.Boolean) for each in sides):
                    return True
    return False


def _groups_all_columns(select: exp.Select, schema: Schema) -> bool:
    """Return False if a column is neither grouped nor aggregated, which few databases but SQLite allow."""
    group = select.args.get("group")
    terms = [term.unalias() for term in select.selects]
    stops = (exp.AggFunc, exp.Window, exp.Subquery, exp.Filter)
    outer = [[*term.walk(prune=lambda node: isinstance(node, stops))] for term in terms]
    if not group and not any(isinstance(node, exp.AggFunc) for nodes in outer for node in nodes):
        return True
    grouped = {each.name.lower() for each in group.find_all(exp.Column, exp.Literal)} if group else set()
    return all(
        {str(place), term.alias.lower()} & grouped
        or all(
            node.name.lower() in grouped or (group and _follows_from_key(node, group, schema))
            for node in nodes
            if isinstance(node, exp.Column | exp.Star)
        )
        for place, (term, nodes) in enumerate(zip(select.selects, outer, strict=True), 1)
    )


def _follows_from_key(column: exp.Expr, group: exp.Group, schema: Schema) -> bool:
    """Return whether the primary key of a column's table is grouped, in a dialect where that is enough."""
    source = _source(column, schema) if isinstance(column, exp.Column) else None
    if not source or schema.dialect not in ("postgres", "mysql"):
        return False
    own = [
        each for each in group.expressions if isinstance(each, exp.Column) and _source(each, schema) == source
    ]
    return bool(source[1].primary_key) and set(source[1].primary_key) <= names(own)


def _filters_on_alias(select: exp.Select, dialect: str) -> bool:
    """Return whether WHERE or HAVING names a result column, which SQLite allows and others refuse."""
    own = {each.alias.lower() for each in select.selects if each.alias != each.unalias().name}
    clauses = filter(None, map(select.args.get, ("where",) if dialect == "mysql" else ("where", "having")))
    return any(own & names(c for c in clause.find_all(exp.Column) if not c.table) for clause in clauses)


def _has_exact_names(tree: exp.Expr, schema: Schema) -> bool:
    """Return whether each name is quoted as PostgreSQL needs it to be. SQLite ignores letter case."""
    declared = {name.lower(): name for name in sorted(schema.quoted_names, reverse=True)}
    own = aliases(tree)
    return all(
        (name.name if name.quoted else name.name.lower())
        == declared.get(name.name.lower(), name.name.lower())
        for name in tree.find_all(exp.Identifier)
        if name.name.lower() not in own
    )
