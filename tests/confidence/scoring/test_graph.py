"""The graph and its scorers, against brute force and their definitions."""

import itertools
import math
import re
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path

from allroads.confidence.samples import Candidate
from allroads.confidence.scoring import merging, scorers
from allroads.confidence.scoring.graph import ReasoningGraph
from allroads.research.ablations import CENTRALITIES

LETTERS = "abcdef"
chains = st.lists(st.tuples(st.text(LETTERS, max_size=4), st.sampled_from("123")), min_size=1, max_size=4)
matches = st.lists(st.tuples(st.floats(0, 1), *[st.sampled_from(LETTERS)] * 2), max_size=4)


def build(given_chains, given_matches=(), question="Q"):
    """Chains are pairs of steps, one a letter, and an answer."""
    steps = [tuple(letters) for letters, _ in given_chains]
    groups = {}
    for index, (_, answer) in enumerate(given_chains):
        groups.setdefault(answer, []).append(index)
    present = set(itertools.chain(*steps))
    kept = [match for match in given_matches if {match[1], match[2]} <= present]
    return ReasoningGraph.build(
        question, steps, kept, [Candidate(a, 0.0, tuple(g)) for a, g in groups.items()]
    )


graphs = st.builds(build, chains, matches)


def merged(graph):
    node_of = {place: places for places in graph.nodes for place in places}
    built = nx.DiGraph()
    for index, answer in enumerate(graph.answers):
        for sample in answer.samples:
            steps = (node_of[sample, step] for step in range(len(graph.chains[sample])))
            nx.add_path(built, ["q", *steps, f"a{index}"])
    return built


def shares_of(graph, measure, within=1e-7):
    amounts = np.array([measure(f"a{index}") for index in range(len(graph.answers))], dtype=float)
    return pytest.approx(amounts / amounts.sum(), abs=within)


def test_networkx_gets_the_graph_of_algorithm_1():
    network = build([("ab", "1"), ("a", "2"), ("", "1")]).to_networkx()
    assert {vertex: set(network[vertex]) for vertex in network} == {
        "q": {(0, 0), (1, 0), (2, 0)},
        (0, 0): {(0, 1), (1, 0)},
        (0, 1): {"a0"},
        (1, 0): {(0, 0), "a1"},
        (2, 0): {"a0"},
        "a0": set(),
        "a1": set(),
    }


@given(
    st.builds(
        build,
        st.lists(st.tuples(st.text(LETTERS, min_size=1, max_size=8), st.just("1")), min_size=1),
        matches,
    )
)
def test_merging_leaves_no_loop_and_orders_the_nodes(graph):
    built = merged(graph)
    assert nx.is_directed_acyclic_graph(built)
    assert all(list(route) == sorted(set(route)) for route in graph.routes)
    assert [len(route) for route in graph.routes] == [len(chain) for chain in graph.chains]


@given(chains, matches)
def test_equivalent_steps_stay_apart_only_to_avoid_a_loop(given_chains, given_matches):
    graph = build(given_chains, given_matches)
    built, equivalent = merged(graph), {frozenset(match[1:]) for match in given_matches}
    for a, b in itertools.combinations(graph.nodes, 2):
        pairs = {frozenset((graph.chains[i][j], graph.chains[k][m])) for i, j in a for k, m in b}
        if any(len(pair) == 1 or pair in equivalent for pair in pairs):
            assert nx.has_path(built, a, b)


def test_of_two_merges_that_make_a_loop_the_more_similar_is_kept():
    crossed = [("ab", "1"), ("cd", "2")]
    assert ((0, 0), (1, 1)) in build(crossed, [(0.9, "a", "d"), (0.5, "b", "c")]).nodes
    assert ((0, 1), (1, 0)) in build(crossed, [(0.5, "a", "d"), (0.9, "b", "c")]).nodes


def test_steps_past_the_work_limit_stay_apart(monkeypatch):
    monkeypatch.setattr(merging, "WORK_PER_STEP", 0.25)
    assert sorted(map(len, build([("abcdef", "1")] * 2).nodes)) == [1] * 6 + [2] * 3


@given(graphs, st.sampled_from([1, 0.3]))
def test_pathweight(graph, power):
    def weight(answer):
        paths = nx.all_simple_paths(merged(graph), "q", answer)
        return sum(math.prod(len(node) ** power for node in path[1:-1]) for path in paths)

    assert scorers.pathweight(graph, power) == shares_of(graph, weight)


def test_pathweight_does_not_overflow():
    steps = [str(number) for number in range(400)]
    graph = build([([*steps, "x"], "1")] * 15 + [([*steps, "y"], "2")] * 5)
    assert scorers.pathweight(graph) == pytest.approx([0.75, 0.25])


# Four chains that share three steps have 16,384 paths. A fourth step would pass the limit for exact counts.
@given(st.builds(build, chains.map(lambda drawn: [(steps[:3], answer) for steps, answer in drawn]), matches))
def test_pathconv_is_exact_on_small_graphs(graph):
    built = graph.to_networkx()
    assert scorers.pathconv(graph) == shares_of(
        graph, lambda a: sum(1 for _ in nx.all_simple_paths(built, "q", a))
    )


def sampled(graph, length):
    return scorers.pathconv_by_length(graph, [length])[0]


def algorithm_2(graph, length):
    """What the paper's walks add up to on average, as it prints them: every successor is equally likely."""
    built, at, reached = graph.to_networkx(), {"q": 1.0}, Counter()
    for _ in range(length):
        reached.update(at)
        at, before = Counter(), at
        for vertex, weight in before.items():
            at.update({after: weight * scorers.GAMMA / len(built[vertex]) for after in built[vertex]})
    return reached


@pytest.fixture
def many_walks(monkeypatch):
    monkeypatch.setattr(scorers, "WALKS", 200_000)
    # Far from 1, so that a miscounted edge shows.
    monkeypatch.setattr(scorers, "GAMMA", 0.5)


@pytest.mark.parametrize("length", [3, 4, 5, 12])
def test_sampled_pathconv_converges_on_algorithm_2_where_no_step_is_shared(length, many_walks):
    graph = build([("abc", "1"), ("d", "1"), ("ef", "2"), ("ghijk", "3"), ("l", "2")])
    assert sampled(graph, length) == shares_of(graph, algorithm_2(graph, length).__getitem__, 0.005)


@pytest.mark.parametrize(("length", "first"), [(3, 0), (4, 1 / 9), (5, 1 / 5), (20, 1 / 5)])
def test_a_walk_through_a_shared_step_goes_on_in_any_of_its_chains(length, first, many_walks):
    # Nine walks are equally likely. To "1": one of 3 edges, and two of 4. To "2": two of 2, and four of 3.
    graph = build([("ab", "1"), ("a", "2"), ("a", "2")])
    assert sampled(graph, length) == pytest.approx([first, 1 - first], abs=0.005)
    assert scorers.pathconv_by_length(graph, [length, 20])[0] == sampled(graph, length)


def test_pathconv_departs_from_algorithm_2_where_a_lone_dissenter_would_win():
    graph = build([("abcde", "1")] * 9 + [("vwxyz", "2")])
    printed = algorithm_2(graph, 12)
    assert printed["a1"] > printed["a0"]
    assert sampled(graph, 12) == pytest.approx([0.9, 0.1], abs=0.03)


def test_pathconv_on_a_large_graph_is_seeded_and_favours_long_chains_that_agree():
    steps = [str(number) for number in range(30)]
    graph = build([(steps, "1")] * 9 + [("abcdefghijklmnopqrstuvwxyz", "2")])
    assert scorers.pathconv(graph) == scorers.pathconv(graph)
    assert scorers.pathconv(graph) != scorers.vote(graph)
    assert scorers.pathconv(graph)[0] > 0.8
    assert sampled(graph, 5) == scorers.vote(graph)


@given(graphs, st.sampled_from([0.01, 0.1, 0.5, 2.0]))
def test_cenconf_is_katz_with_a_valid_alpha(graph, alpha):
    built, used = graph.to_networkx(), scorers.valid_alpha(graph, alpha)
    # Rounded: the largest eigenvalue is whole, and is computed poorly when it is repeated.
    eigenvalue = round(max(abs(np.linalg.eigvals(nx.to_numpy_array(built)))))
    assert used * eigenvalue < 1
    assert used == alpha or alpha * eigenvalue >= 1
    assert scorers.cenconf(graph, alpha) == shares_of(graph, nx.katz_centrality_numpy(built, used).get)


def closeness(edges, vertex):
    """As Wasserman and Faust scale it for vertices that cannot be reached from everywhere."""
    distances = shortest_path(edges)[:, vertex]
    finite = distances[np.isfinite(distances)]
    return (len(finite) - 1) ** 2 / finite.sum()


def pagerank(edges, vertex):
    # A dead end leads everywhere.
    onward = edges + ~edges.any(axis=1, keepdims=True)
    moves = onward / onward.sum(axis=1, keepdims=True)
    return np.linalg.solve(np.eye(len(edges)) - 0.85 * moves.T, np.ones(len(edges)))[vertex]


def laplacian(edges, vertex):
    def energy(links):
        return np.square(np.linalg.eigvalsh(np.diag(links.sum(axis=0)) - links)).sum()

    links = np.maximum(edges, edges.T)
    return energy(links) - energy(np.delete(np.delete(links, vertex, 0), vertex, 1))


@pytest.mark.parametrize("definition", [closeness, pagerank, laplacian])
@given(graphs)
def test_the_other_centralities_follow_their_definitions(definition, graph):
    built = graph.to_networkx()
    edges, vertices = nx.to_numpy_array(built), list(built)
    expected = shares_of(graph, lambda answer: definition(edges, vertices.index(answer)), 1e-6)
    assert CENTRALITIES[definition.__name__](graph) == expected


def test_json_holds_the_merged_graph():
    data = build([("ab", "1"), ("ac", "1"), ("dc", "2")]).to_json()
    text = {node["id"]: node["text"] for node in data["nodes"]}
    steps = {n["text"]: (n["weight"], n["members"]) for n in data["nodes"] if n["kind"] == "step"}
    assert steps == {
        "a": (2, [[0, 0], [1, 0]]),
        "b": (1, [[0, 1]]),
        "c": (2, [[1, 1], [2, 1]]),
        "d": (1, [[2, 0]]),
    }
    edges = {text[edge["source"]] + text[edge["target"]]: edge["samples"] for edge in data["edges"]}
    assert edges == {
        "Qa": [0, 1],
        "ab": [0],
        "b1": [0],
        "ac": [1],
        "c1": [1],
        "Qd": [2],
        "dc": [2],
        "c2": [2],
    }
    assert [(text[answer["id"]], answer["samples"]) for answer in data["answers"]] == [
        ("1", [0, 1]),
        ("2", [2]),
    ]


@given(st.text(st.sampled_from('"\\\n\r\0];{}&<a \ufffd'), max_size=200))
def test_any_text_stays_inside_its_dot_label(text):
    lines = build([([text], "1")], question=text).to_dot().encode().decode().splitlines()
    bare = [re.sub(r'"(?:[^"\\]|\\["\\n])*"', "TEXT", line).strip() for line in lines[2:]]
    assert bare == [
        "q [label=TEXT, style=bold];",
        "s0 [label=TEXT];",
        "a0 [label=TEXT, peripheries=2];",
        "q -> s0;",
        "s0 -> a0;",
        "}",
    ]
