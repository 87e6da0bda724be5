from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from allroads.confidence.scoring.stepwise.chain_graphs import ChainStep, given_values, reasoning_graph
from allroads.confidence.text.steps import split_steps
from allroads.research.gibs_training import common_subgraph, consensus_mask
from tests.confidence.scoring.stepwise.support import QUESTION, REWORDED, RIGHT, WRONG


def graph_of(steps):
    return reasoning_graph(steps, given_values(QUESTION))


def test_free_text_steps_depend_on_the_steps_whose_values_they_use():
    graph = graph_of(
        ["1. Boxes: 3 * 4 = 12", "2. Extras: 5 * 2 = 10", "3. Boxed: 12 * 2 = 24", "4. 24 + 10 = 34", "Done."]
    )
    assert [node.uses for node in graph] == [(), (), (0,), (1, 2), (3,)]
    assert [node.result for node in graph] == ["12", "10", "24", "34", "Done."]


def test_a_step_number_is_a_reference_and_not_a_value():
    graph = graph_of(["Step 7: Cats purr.", "Step 8: Tom is a cat.", "Step 9: By steps 7 and 8, Tom purrs."])
    assert graph[2].uses == (0, 1)
    assert not any(node.values for node in graph)


def test_the_structured_form_is_parsed_with_or_without_its_labels():
    reply = """\
Step 1: Find the author of Emma | uses: question | result: Jane Austen
Step 2: Count her pens, 3 * 4 | uses: question | result: 12
**Step 3:** Find where she was born | **Uses:** step 1, step 9 | Result: Steventon
Step 4: Put them together | uses: steps 2 and 3 | result: 12 pens in Steventon"""
    for steps in (reply.splitlines(), split_steps(reply)):
        graph = graph_of(steps)
        assert [node.uses for node in graph] == [(), (), (0,), (1, 2)]
        assert [node.result for node in graph][:3] == ["Jane Austen", "12", "Steventon"]
        assert graph[1].found == {"12"}
        assert graph[2].operation == "Find where she was born"


def test_an_equation_holds_its_root():
    assert graph_of(["The total is x + 2x = 36."])[0].found == {"12"}


def test_forms_of_a_percentage_count_as_given():
    assert given_values("It is 20% off.") == {"20", "0.2", "80", "0.8", "120", "1.2", "100"}


def test_the_mask_is_the_share_of_a_step_in_the_common_subgraph():
    right, wrong = graph_of(RIGHT), graph_of(WRONG)
    assert consensus_mask(right, [graph_of(REWORDED)]) == [1, 1, 1]
    assert consensus_mask(wrong, [right]) == [1, 0, 0]
    assert consensus_mask(wrong, [right, wrong]) == [1, 0.5, 0.5]


def node(value, uses):
    held = frozenset([value])
    return ChainStep("", "", tuple(uses), held, held, held, frozenset(), False)


@st.composite
def graphs(draw):
    return tuple(
        node(draw(st.sampled_from("ab")), [earlier for earlier in range(index) if draw(st.booleans())])
        for index in range(draw(st.integers(1, 4)))
    )


def size(graph, other, matching):
    pairs = [(step, twin) for step, twin in enumerate(matching) if twin is not None]
    if len({twin for _, twin in pairs}) < len(pairs) or any(
        graph[s].values != other[t].values for s, t in pairs
    ):
        return -1
    return len(pairs) + sum(matching[source] in other[t].uses for s, t in pairs for source in graph[s].uses)


@given(graphs(), graphs())
def test_the_common_subgraph_is_as_large_as_brute_force_finds(graph, other):
    every = product([None, *range(len(other))], repeat=len(graph))
    assert size(graph, other, common_subgraph(graph, other)) == max(size(graph, other, m) for m in every)


def test_a_search_with_factorial_choices_stops_with_a_valid_matching():
    dense = tuple(node("a", range(index)) for index in range(25))
    sparse = tuple(node("a", range(0, index, 3)) for index in range(25))
    assert size(dense, sparse, common_subgraph(dense, sparse)) >= 25
