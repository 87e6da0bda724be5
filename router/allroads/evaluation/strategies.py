"""The strategies that need no policy: each model alone, and an oracle."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from allroads.evaluation.cost import Served
from allroads.recording.format import Reply, Row, pool_of
from allroads.recording.lineup import Lineup
from allroads.recording.marking import Marking

# A model that was recorded on a smaller share of the requests cannot be measured on them all.
_NEARLY_ALL = 0.9


def serving(lineup: Lineup, markings: Sequence[Marking], choose: Callable[[Row], Reply]) -> list[Served]:
    """One call a request, for the reply that is chosen."""
    replies = map(choose, lineup.rows)
    return [
        Served(marking.quality(reply), lineup.usd(row, reply))
        for row, marking, reply in zip(lineup.rows, markings, replies, strict=True)
    ]


def always_large(lineup: Lineup, markings: Sequence[Marking]) -> list[Served]:
    return serving(lineup, markings, lambda row: row.large[0])


def each_alone(lineup: Lineup, markings: Sequence[Marking]) -> dict[str, list[Served]]:
    """Each model's first replies, by its name: small models, then middle ones, and the large one last.

    The large model takes the few requests to which a model has no reply. Where the small models
    share the requests among them, they count as one, named "a or b".
    """

    def first_of(model: str, row: Row) -> Reply:
        return next((reply for reply in (*row.small, *row.middle) if reply.model == model), row.large[0])

    rows, pool = lineup.rows, pool_of(lineup.rows)
    answered = Counter(name for row in rows for name in {reply.model for reply in (*row.small, *row.middle)})
    models = dict.fromkeys([*pool, *(reply.model for row in rows for reply in row.middle)])
    choices: dict[str, Callable[[Row], Reply]] = {
        model: partial(first_of, model) for model in models if answered[model] >= _NEARLY_ALL * len(rows)
    }
    if choices.keys().isdisjoint(pool):
        choices = {" or ".join(pool): lambda row: row.small[0], **choices}
    large = rows[0].large[0].model
    alone = {name: serving(lineup, markings, choose) for name, choose in choices.items()}
    return alone | {f"{large} (escalated)" if large in alone else large: always_large(lineup, markings)}


def oracle(lineup: Lineup, markings: Sequence[Marking]) -> list[Served]:
    """Pays for one reply a request: the cheapest of the best that were recorded."""
    return [
        max(
            (Served(marking.quality(reply), lineup.usd(row, reply)) for reply in row.replies),
            key=lambda served: (served.quality, -served.usd),
        )
        for row, marking in zip(lineup.rows, markings, strict=True)
    ]
