"""PathWeight from chains that hold no text, for any subset of a request's replies.

A learned policy is fitted to many subsets of each request's replies, and a promise stores no text. So each
step is replaced by an id, and what the graph needs to know about it is stored beside the ids. Serving and
fitting both compute the PathWeight signal from this form.

The result for a subset must not depend on the other replies, or on the order in which they arrived. So steps
are matched between two replies at a time, and ties are broken by alphabetical order. On a tie, the result
can differ slightly from the `pathweight` scorer's, which takes the replies in their order of arrival.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from allroads.confidence.samples import AnonymousChain, Candidate, GraphChain
from allroads.confidence.scoring.graph import StepTests, build_graph
from allroads.confidence.scoring.matchers import LexicalMatcher
from allroads.confidence.scoring.scorers import pathweight, pathweight_is_the_vote


def anonymise(
    chains: Mapping[int, GraphChain], matcher: LexicalMatcher, tests: StepTests
) -> dict[int, AnonymousChain]:
    """Replace each step by an id. `chains` are by sample index, in an order that their content decides."""
    # The ids sort as the texts do, because that order breaks ties between equally good matches.
    texts = sorted({step for chain in chains.values() for step in chain.working})
    ids = {text: f"{rank:05}" for rank, text in enumerate(texts)}
    part_ids: dict[Hashable, str] = {}
    found: dict[int, AnonymousChain] = {}
    for order, (index, chain) in enumerate(chains.items()):
        without_new_number = [step for step in dict.fromkeys(chain.working) if tests.adds_no_number(step)]
        found[index] = AnonymousChain(
            order,
            replace(
                chain,
                working=tuple(ids[step] for step in chain.working),
                parts=tuple(part_ids.setdefault(part, f"p{len(part_ids)}") for part in chain.parts),
            ),
            adds_no_number=tuple(ids[step] for step in without_new_number),
            repeats_question=tuple(ids[step] for step in without_new_number if tests.repeats_question(step)),
            matches=tuple(
                (earlier.order, round(similarity, 6), ids[first], ids[second])
                for other, earlier in found.items()
                for similarity, first, second in matcher.matches_between(chains[other].working, chain.working)
            ),
        )
    return found


def pathweight_over_vote(
    chains: Sequence[AnonymousChain | None], groups: Sequence[Sequence[int]]
) -> list[float]:
    """For each reply, its answer's share by PathWeight minus its share of the vote.

    `groups` holds the indexes of the replies that give each answer. The result is 0 for a reply with no
    answer, and for every reply if a chain is missing, as in a case stored before there was this signal.
    """
    found = [0.0] * len(chains)
    known = {index: chain for group in groups for index in group if (chain := chains[index])}
    if len(known) < sum(map(len, groups)) or pathweight_is_the_vote(groups):
        return found
    indexes = sorted(known, key=lambda index: known[index].order)
    ordered, orders = [known[index] for index in indexes], {chain.order for chain in known.values()}
    members = sorted(tuple(sorted(map(indexes.index, group))) for group in groups)
    tests = StepTests(
        {step for chain in ordered for step in chain.adds_no_number}.__contains__,
        {step for chain in ordered for step in chain.repeats_question}.__contains__,
    )
    graph = build_graph(
        "",
        [each.chain for each in ordered],
        {match[1:] for chain in ordered for match in chain.matches if match[0] in orders},
        [Candidate("", 0.0, own) for own in members],
        tests,
    )
    for own, share in zip(members, pathweight(graph), strict=True):
        for position in own:
            found[indexes[position]] = round(share - len(own) / len(ordered), 9)
    return found
