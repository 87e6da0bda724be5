"""Normalises a query, so that aliases, letter case and the order of conditions make no difference.

It is a module of its own so that sqlglot is imported only once a reply has SQL.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

# Import these now. sqlglot would import them on first use, which would count against a reply's `WorkLimit`.
import sqlglot.optimizer.annotate_types
import sqlglot.optimizer.simplify  # noqa: F401
from sqlglot import Dialect, exp
from sqlglot.helper import ensure_list

from allroads.confidence.answers.question import Question
from allroads.confidence.compare.base import Parts, Structure
from allroads.confidence.work_limit import count_calls

_MIRRORED: dict[type, str] = {exp.GT: "lt", exp.GTE: "lte"}
_COMMUTING = (exp.EQ, exp.NEQ, exp.Mul)
_AFTER_SELECT = ("group", "having", "qualify", "order")
_AFTER_WHERE = ("group", "having", "windows", "qualify", "order", "limit", "offset")
"""The usual clauses in the order in which SQL has them, which is how they are shown."""
_HAS_KEYWORDS = (exp.Anonymous, exp.Join, exp.Window, exp.WindowSpec, exp.Create, exp.Drop, exp.Alter)
"""The nodes whose string arguments are keywords or function names, so that their case can be ignored."""
_TAKES_COLUMNS = (
    exp.Select,
    exp.Group,
    exp.Ordered,
    exp.Distinct,
    exp.Count,
    exp.Sum,
    exp.Avg,
    exp.Min,
    exp.Max,
)
_CALL = re.compile(r"\b(?!(?:and|or|exists|left|right)\b)(\w++)\s*+\(", re.IGNORECASE)
_TOP = re.compile(r"\btop\s*+\(?\d", re.IGNORECASE)
_CASE_SENSITIVE_TABLES = ("mysql", "bigquery")
_FOLDS_TO_UPPER = ("snowflake", "oracle")
_MAX_FORM_CHARS = 200


def read_query(text: str, dialect: str, question: Question) -> tuple[Structure, Parts] | None:
    """Parse and normalise a query. Return None if it does not parse in this dialect."""
    grammar = Dialect.get_or_raise(dialect)
    with count_calls():
        try:
            statements = [tree for tree in grammar.parse(text) if tree and tree.key != "semicolon"]
            normaliser = _SqlNormaliser(statements, dialect, question)
            clauses = [clause for tree in statements for clause in normaliser.clauses(tree)]
            parts: Parts = [
                (each.as_written, normaliser.text_of(each)) for each in clauses if each.is_written
            ]
        except Exception:  # noqa: BLE001 - on a function with too few arguments, sqlglot fails in many ways
            return None
    # sqlglot accepts any dialect's functions and maps them to one node, but a database knows only its own. So
    # the names that are called must be the same too.
    called = {name.upper() for name in _CALL.findall(text)} & grammar.parser_class.FUNCTIONS.keys()
    key = *(each.normalised for each in clauses), frozenset(called), bool(_TOP.search(text))
    return (Structure(key, frozenset(normaliser.features), normaliser.details), parts) if parts else None


class _Clause(NamedTuple):
    """One clause of a SELECT, or the whole of another statement."""

    name: str
    normalised: str
    nodes: list[exp.Expr]
    written_terms: tuple[str, ...] | None = None
    """The conditions in its nodes. In the normal form, those of an inner join have moved to the WHERE."""

    @property
    def is_written(self) -> bool:
        return self.name != "where" or bool(self.nodes)

    @property
    def as_written(self) -> Hashable:
        """A key that is equal for two clauses only if their nodes mean the same."""
        return self.written_terms if self.name == "where" else (self.normalised, self.written_terms)


@dataclass(frozen=True, slots=True)
class _Scope:
    """What the names mean at one place in a query."""

    tables: dict[str, str] = field(default_factory=dict)
    """What each name for a table stands for."""
    own: tuple[str, ...] = ()
    """The tables of the innermost query."""
    outputs: dict[str, str] = field(default_factory=dict)
    """What each name for a selected value stands for."""
    clause: str = ""


class _SqlNormaliser:
    """Writes sqlglot's syntax trees as text, with each alias replaced by what it stands for."""

    def __init__(self, statements: list[exp.Expr], dialect: str, question: Question) -> None:
        self.features: set[Hashable] = set()
        self.details: dict[str, str] = {}
        self._dialect = dialect
        self._question = question
        self._asking = set(re.findall(r"\w+", question.asking.lower()))
        self._derived: dict[str, str] = {}
        """The values that subqueries select, by the names that they give them."""
        self._with: dict[str, str] = {}
        marks = (mark for tree in statements for mark in tree.find_all(exp.Placeholder, bfs=False))
        self._places = {id(mark): place for place, mark in enumerate(marks)}
        self._owners: dict[str, set[str]] = defaultdict(set)
        for column in (column for tree in statements for column in tree.find_all(exp.Column)):
            self._owners[self._normalise_name(column.this)] |= {column.table.lower()} - {""}

    def clauses(self, tree: exp.Expr) -> list[_Clause]:
        if not isinstance(tree, exp.Select):
            return [_Clause("", self._normalise(tree, _Scope()), [tree])]
        return [*self._select_clauses(tree, _Scope(), is_outermost=True)]

    def text_of(self, clause: _Clause) -> str:
        texts = (node.sql(self._dialect, copy=False, comments=False).strip() for node in clause.nodes)
        if clause.name == "windows":
            return f"WINDOW {', '.join(texts)}"
        if clause.name != "select":
            return " ".join(texts)
        distinct = f"{next(texts)} " if clause.nodes and isinstance(clause.nodes[0], exp.Distinct) else ""
        return f"SELECT {distinct}{', '.join(texts)}"

    def _select_clauses(
        self, query: exp.Select, outer: _Scope, *, is_outermost: bool = False
    ) -> Iterator[_Clause]:
        rest = {name: value for name, value in query.args.items() if value}
        if named := rest.pop("with_", None):
            yield _Clause("with", self._normalise(named, outer), [named])
        joins: list[exp.Join] = rest.pop("joins", [])
        sources: list[exp.Expr] = [*([rest.pop("from_")] if "from_" in rest else []), *joins]
        scope = self._build_scope([source.this for source in sources], outer)

        def within(clause: str, outputs: dict[str, str] | None = None) -> _Scope:
            return _Scope(scope.tables, scope.own, outputs or {}, clause)

        selected = rest.pop("expressions", [])
        values = [self._normalise(each.unalias(), within("select")) for each in selected]
        outputs = {
            self._normalise_name(each.args["alias"]): value
            for each, value in zip(selected, values, strict=True)
            if isinstance(each, exp.Alias)
        }
        (self.details if is_outermost else self._derived).update(outputs)
        columns = [
            f"{value} as {each.alias}"
            if isinstance(query.parent, exp.Create) or (is_outermost and self._is_alias_asked_for(each))
            else value
            for each, value in zip(selected, values, strict=True)
        ]
        # Only the outermost columns are sorted, since a subquery's may be matched by position.
        if is_outermost and not self._question.demands.column_order:
            # The question may list columns in the order that it wants, so those also keep their order.
            named = [
                v
                for each, v in zip(selected, values, strict=True)
                if self._is_named_in_question(each.unalias())
            ]
            columns = [*sorted(columns), "in order", *named]
        if distinct := rest.pop("distinct", None):
            columns.insert(0, self._normalise(distinct, within("distinct")))
            selected = [distinct, *selected]
        yield _Clause("select", f"select({', '.join(columns)})", selected)

        where = rest.pop("where", None)
        joined_on = []
        if all(_is_inner_join(join) for join in joins):
            tables = sorted(scope.own)
            joined_on = [join.args["on"] for join in joins if join.args.get("on")]
        else:
            tables = [*scope.own[:1], *(self._normalise(join, within("from")) for join in joins)]
        self.features.update(("from", table) for table in tables)

        def terms_of(conditions: list[exp.Expr]) -> tuple[str, ...]:
            operands = (self._normalise_operands(each, exp.And, within("where")) for each in conditions)
            return tuple(sorted(term for each in operands for term in each))

        where_terms, join_terms = terms_of([where.this] if where else []), terms_of(joined_on)
        if sources:
            yield _Clause("from", f"from({', '.join(tables)})", sources, join_terms)
        if terms := sorted(where_terms + join_terms):
            yield _Clause("where", f"where({', '.join(terms)})", [where] if where else [], where_terms)
        outputs |= {str(place): value for place, value in enumerate(values, 1)}
        for name in [*(each for each in _AFTER_WHERE if each in rest), *sorted(rest.keys() - _AFTER_WHERE)]:
            value = rest[name]
            normalised = self._normalise_argument(
                value, within(name, outputs if name in _AFTER_SELECT else None)
            )
            nodes = [each for each in ensure_list(value) if isinstance(each, exp.Expr)]
            yield _Clause(name, f"{name}({normalised})", nodes)

    def _is_named_in_question(self, value: exp.Expr) -> bool:
        """Whether it is a column whose name stands in the sentence that asks."""
        return isinstance(value, exp.Column) and value.name.lower() in self._asking

    def _is_alias_asked_for(self, column: exp.Expr) -> bool:
        """Whether the request is about the alias of a selected value, which then is part of the result."""
        if not column.alias or column.alias == column.unalias().output_name:
            return False
        return self._question.demands.column_names or self._question.demands.quotes(column.alias)

    def _build_scope(self, sources: list[exp.Expr], outer: _Scope) -> _Scope:
        tables, own = dict(outer.tables), list[str]()
        for source in sources:
            name = self._normalise(source, _Scope(tables))
            # A table that occurs again, in a self-join or in a subquery, gets a `'` added for each repeat.
            while name in own or name in outer.tables.values():
                name += "'"
            tables[source.alias_or_name.lower()] = name
            own.append(name)
        return _Scope(tables, tuple(own))

    def _normalise_operands(self, node: exp.Expr, joined_by: type[exp.Expr], scope: _Scope) -> list[str]:
        """Normalise the operands of a chain of ANDs or of ORs."""
        terms, waiting = [], [node]
        while waiting:
            node = waiting.pop()
            if isinstance(node, joined_by | exp.Paren):
                waiting += node.iter_expressions()
            elif isinstance(node, exp.Between) and joined_by is exp.And and not node.args.get("symmetric"):
                value, low, high = (
                    self._normalise(node.args[name], scope) for name in ("this", "low", "high")
                )
                terms += [f"lte({low}, {value})", f"lte({value}, {high})"]
            else:
                terms.append(self._normalise(node, scope))
        return terms

    def _normalise(self, node: exp.Expr, scope: _Scope) -> str:
        normalised = self._normal_form(node, scope)
        # Each alias is replaced by its definition, so a chain of aliases would double in length at each link.
        # A hash keeps it short.
        if len(normalised) > _MAX_FORM_CHARS:
            normalised = normalised[:8] + sha256(normalised.encode(errors="backslashreplace")).hexdigest()
        self.features.add((scope.clause, hash(normalised)))
        return normalised

    def _normal_form(self, node: exp.Expr, scope: _Scope) -> str:
        match node:
            case exp.Column():
                return self._normalise_column(node, scope)
            case exp.Literal():
                is_place = scope.outputs and isinstance(node.parent, exp.Group | exp.Ordered)
                return (
                    repr(node.name)
                    if node.is_string
                    else (is_place and scope.outputs.get(node.name)) or node.name
                )
            case exp.Placeholder() if not node.this:
                return f"?{self._places.get(id(node))}"
            case exp.JSONPath():
                return node.sql()
            case exp.Identifier():
                return self._normalise_name(node)
            case exp.Var():
                return node.name.lower()
            case exp.Paren() | exp.Subquery() if not any(
                node.args[name] for name in node.args.keys() - {"this", "alias"}
            ):
                return self._normalise(node.this, scope)
            case exp.Select():
                return f"({' '.join(each.normalised for each in self._select_clauses(node, scope))})"
            case exp.CTE():
                self._with[node.alias.lower()] = name = f"with {len(self._with)}"
                return f"{name}{node.alias_column_names}{self._normalise(node.this, scope)}"
            case exp.Table() if not node.db and node.name.lower() in self._with:
                return self._with[node.name.lower()]
            case exp.Table() if self._dialect in _CASE_SENSITIVE_TABLES and self._question.demands.contains(
                self._dialect
            ):
                self.details[f"spelling of {node.name.lower()}"] = node.name
            case exp.And() | exp.Or():
                return f"{node.key}({', '.join(sorted(self._normalise_operands(node, type(node), scope)))})"
            case exp.Count() if isinstance(node.this, exp.Star | exp.Literal):
                return "count(*)"
            case exp.Update() | exp.Delete() if node.this:
                scope = self._build_scope([node.this], scope)
        # Put the two sides of an operator in a fixed order, but not those of an assignment in `SET a = b`.
        if type(node) in (*_MIRRORED, exp.LT, exp.LTE, *_COMMUTING) and node.arg_key != "expressions":
            sides = [self._normalise(node.this, scope), self._normalise(node.expression, scope)]
            sides = (
                sorted(sides)
                if isinstance(node, _COMMUTING)
                else sides[:: -1 if type(node) in _MIRRORED else 1]
            )
            return f"{_MIRRORED.get(type(node), node.key)}({', '.join(sides)})"
        arguments = {
            name: value
            for name, value in node.args.items()
            if value and not _is_redundant_argument(node, name)
        }
        # Normalise the `WITH` clause first, since the other clauses use the names that it defines.
        names = sorted(arguments, key=lambda name: (name != "with_", name))
        if isinstance(node, _HAS_KEYWORDS):
            arguments |= {name: value.lower() for name, value in arguments.items() if isinstance(value, str)}
        # The order of an UPDATE's assignments counts if one reads a column, since MySQL makes them in turn.
        is_unordered = isinstance(node, exp.In | exp.ColumnDef) or (
            isinstance(node, exp.Update) and not _reads_a_column(node)
        )
        is_unordered |= isinstance(node, exp.Group) and not node.args.get("rollup")
        normalised = (
            f"{name} {self._normalise_argument(arguments[name], scope, is_unordered)}" for name in names
        )
        return f"{node.key}({', '.join(normalised)})"

    def _normalise_argument(self, value: object, scope: _Scope, is_unordered: bool = False) -> str:
        if isinstance(value, list):
            items = [self._normalise_argument(item, scope) for item in value]
            return f"[{', '.join(sorted(items) if is_unordered else items)}]"
        return self._normalise(value, scope) if isinstance(value, exp.Expr) else repr(value)

    def _normalise_name(self, identifier: exp.Expr) -> str:
        """Return a name in lower case, unless it is quoted in a way that makes its case count."""
        name = identifier.name
        if not identifier.args.get("quoted"):
            return name if self._dialect == "clickhouse" else name.lower()
        as_unquoted = name.upper() if self._dialect in _FOLDS_TO_UPPER else name.lower()
        ignores_case = self._dialect in ("mysql", "tsql", "sqlite") and not self._may_be_string(
            identifier.parent
        )
        return name.lower() if name == as_unquoted or ignores_case else f'"{name}"'

    def _normalise_column(self, column: exp.Column, scope: _Scope) -> str:
        name, table = self._normalise_name(column.this), column.table.lower()
        if self._may_be_string(column):
            return repr(column.name)
        if not table and name in scope.outputs and not column.find_ancestor(exp.AggFunc):
            return scope.outputs[name]
        owner = scope.tables.get(table, table) or (scope.own[0] if len(scope.own) == 1 else "")
        is_derived = name in self._derived and (not owner or owner.startswith(("(", "with ")))
        normalised = f"[{self._derived[name]}]" if is_derived else name
        if scope.own == (owner,):
            return normalised
        if len(self._owners[name]) > 1 or name == "*":
            return f"{owner}.{normalised}"
        if owner:
            self.details[f"table of {normalised}"] = owner
        return normalised

    def _may_be_string(self, node: exp.Expr | None) -> bool:
        """Return whether SQLite may read a quoted word as a string, as it does in `name = "Ann"`."""
        if (
            self._dialect != "sqlite"
            or not isinstance(node, exp.Column)
            or node.table
            or not node.this.args.get("quoted")
        ):
            return False
        if re.search(rf"[(,] ?\"?{re.escape(node.name)}\"?(?:[,)]| [A-Z]{{3}})", self._question.text):
            return False  # The prompt lists it as a column.
        is_tested = isinstance(node.parent, exp.Predicate) and node.arg_key == "this"
        return not (is_tested or isinstance(node.parent, _TAKES_COLUMNS))


def _is_inner_join(join: exp.Join) -> bool:
    return not (join.side or join.method or join.args.get("using")) and join.kind in ("", "INNER", "CROSS")


def _reads_a_column(update: exp.Update) -> bool:
    return any(each.expression and each.expression.find(exp.Column) for each in update.expressions)


def _is_redundant_argument(node: exp.Expr, name: str) -> bool:
    if isinstance(node, exp.Join):
        return name == "kind" and node.kind in ("INNER", "OUTER")
    return name == "alias" and isinstance(node, exp.Table)
