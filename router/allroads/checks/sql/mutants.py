"""Makes small changes to a query, to test whether the made-up rows reach each part of it.

This is mutation testing. If `LIMIT 101` gives the same rows as `LIMIT 100` on every database, those rows say
nothing about the limit, and a query with another limit must not agree because of them.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from sqlglot import exp

from allroads.checks.sql.translation import COMPARISONS

_OTHER_BOUNDARY: dict[type, type[exp.Expr]] = {
    exp.GT: exp.GTE,
    exp.GTE: exp.GT,
    exp.LT: exp.LTE,
    exp.LTE: exp.LT,
}
_OTHER_RANKING: dict[type, type[exp.Expr]] = {
    exp.Rank: exp.DenseRank,
    exp.DenseRank: exp.Rank,
    exp.RowNumber: exp.Rank,
}
_ONLY_STRUCTURE = (exp.AggFunc, exp.Connector, exp.Case, exp.If, exp.Exists, exp.TsOrDsToTimestamp)


class Mutant(NamedTuple):
    """One change to a query."""

    node: exp.Expr
    replacement: exp.Expr
    part: Hashable
    """The condition or expression that it tests, in a form that can be compared between queries."""
    is_essential: bool = False
    """True if other parts of the query may be unreached too, when this change makes no difference."""

    def apply(self, tree: exp.Expr) -> exp.Expr:
        """Return a copy of the query with the change made."""
        copy = tree.copy()
        twin = next(new for old, new in zip(tree.walk(), copy.walk(), strict=True) if old is self.node)
        twin.replace(self.replacement.copy())
        return copy


def mutants(tree: exp.Expr) -> Iterator[Mutant]:
    """Yield the changes to each condition, constant and function of a query."""
    forms: dict[int, Hashable] = {}
    for node in tree.walk():
        if isinstance(node, COMPARISONS):
            if any(isinstance(each, exp.Literal | exp.Neg) for each in node.iter_expressions()):
                yield from _fixed_conditions(node, tree)
            if other := _OTHER_BOUNDARY.get(type(node)):
                yield Mutant(
                    node, other(this=node.this.copy(), expression=node.expression.copy()), _form(node)
                )
        elif isinstance(node, exp.Literal):
            owner = node.find_ancestor(*COMPARISONS) or node.parent
            if id(owner) not in forms:
                forms[id(owner)] = _form(owner)
            yield from _changed_constants(node, tree, forms[id(owner)])
        elif ranking := _OTHER_RANKING.get(type(node)):
            yield Mutant(node, ranking(), _form(node))
        elif isinstance(node, exp.Ordered) and node.index:
            # A later sort key is reached only by a tie.
            reverse = exp.Ordered(this=node.this.copy(), desc=not node.args.get("desc"))
            yield Mutant(node, reverse, _form(node))
        elif (
            isinstance(node, exp.Func)
            and not isinstance(node, _ONLY_STRUCTURE)
            and not node.meta.get("added")
        ):
            if argument := next((each for each in node.iter_expressions() if each.find(exp.Column)), None):
                yield Mutant(node, argument, _form(node))
        elif isinstance(node, exp.Is):
            yield Mutant(node, exp.false(), _form(node))


def _fixed_conditions(condition: exp.Expr, tree: exp.Expr) -> Iterator[Mutant]:
    """Yield a condition as always true and as always false."""
    clause = condition.parent
    while isinstance(clause, exp.And | exp.Paren):
        clause = clause.parent
    # A filter that every row passes hides nothing else, and the outermost one has passed some row.
    is_filter = isinstance(clause, exp.Where | exp.Having)
    # Seeds may not reach into an expression, and its form does not say which table it reads.
    is_unclear = not isinstance(condition.this, exp.Column | exp.Count) and any(
        column.table for column in condition.find_all(exp.Column)
    )
    yield Mutant(condition, exp.true(), _form(condition), is_essential=is_unclear or not is_filter)
    if not is_filter or condition.parent_select is not tree:
        yield Mutant(condition, exp.false(), _form(condition), is_essential=True)


def _changed_constants(literal: exp.Literal, tree: exp.Expr, part: Hashable) -> Iterator[Mutant]:
    parent = literal.parent
    assert parent
    is_position = isinstance(parent, exp.Ordered | exp.Group | exp.Count | exp.DataTypeParam)
    if is_position or (isinstance(parent, exp.Select) and isinstance(parent.parent, exp.Exists)):
        return
    if literal.is_string:
        yield Mutant(literal, exp.Literal.string(f"~{literal.name}"), part)
        return
    is_limit = isinstance(parent, exp.Limit | exp.Fetch)
    subquery = parent.parent and parent.parent.parent
    if is_limit and literal.name == "1" and subquery and isinstance(subquery.parent, exp.EQ):
        # This stands for one value, whatever its limit.
        return
    for step in (1,) if is_limit else (1, -1):
        changed = exp.paren(exp.Add(this=literal.copy(), expression=exp.Literal.number(step)), copy=False)
        yield Mutant(literal, changed, part, is_essential=is_limit and parent.parent is not tree)


def _form(node: object) -> Hashable:
    """Describe an expression without the aliases of tables, or the letter case of names."""
    if isinstance(node, exp.Column | exp.Identifier):
        return node.name.lower()
    if isinstance(node, exp.TableAlias):
        return None
    if isinstance(node, exp.Expr):
        return node.key, frozenset((name, _form(each)) for name, each in node.args.items() if each)
    return tuple(map(_form, node)) if isinstance(node, list) else str(node)
