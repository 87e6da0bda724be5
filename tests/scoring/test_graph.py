"""The graph and its scorers, against brute force on networkx."""

import itertools
import math
import re

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from allroads.confidence import merging, scorers
from allroads.confidence.centralities import centrality
from allroads.confidence.graph import Graph
from allroads.confidence.samples import Candidate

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
    return Graph.build(question, steps, kept, [Candidate(a, 0.0, tuple(g)) for a, g in groups.items()])


graphs = st.builds(build, chains, matches)


def algorithm_1(graph):
    built = nx.DiGraph()
    for answer in graph.answers:
        for sample in answer.samples:
            nx.add_path(
                built, ["Q", *((sample, step) for step in range(len(graph.chains[sample]))), answer.answer]
            )
    for places in graph.nodes:
        built.add_edges_from(itertools.permutations(places, 2))
    return built


def merged(graph, nodes=None):
    node_of = {place: places for places in nodes or graph.nodes for place in places}
    built = nx.DiGraph()
    for answer in graph.answers:
        for sample in answer.samples:
            steps = (node_of[sample, step] for step in range(len(graph.chains[sample])))
            nx.add_path(built, ["Q", *steps, answer.answer])
    return built


def shares_of(graph, measure):
    amounts = np.array([measure(answer.answer) for answer in graph.answers], dtype=float)
    return pytest.approx(amounts / amounts.sum(), abs=1e-7)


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
    monkeypatch.setattr(merging, "WORK_A_STEP", 0.25)
    assert sorted(map(len, build([("abcdef", "1")] * 2).nodes)) == [1] * 6 + [2] * 3


@given(graphs, st.sampled_from([1, 0.3]))
def test_pathweight(graph, power):
    def weight(answer):
        paths = nx.all_simple_paths(merged(graph), "Q", answer)
        return sum(math.prod(len(node) ** power for node in path[1:-1]) for path in paths)

    assert scorers.pathweight(graph, power) == shares_of(graph, weight)


def test_pathweight_does_not_overflow():
    steps = [str(number) for number in range(400)]
    graph = build([([*steps, "x"], "1")] * 15 + [([*steps, "y"], "2")] * 5)
    assert scorers.pathweight(graph) == pytest.approx([0.75, 0.25])


# Four chains that share three steps have 16,384 paths. A fourth step would pass the limit for exact counts.
@given(st.builds(build, chains.map(lambda drawn: [(steps[:3], answer) for steps, answer in drawn]), matches))
def test_pathconv_is_exact_on_small_graphs(graph):
    built = algorithm_1(graph)
    assert scorers.pathconv(graph) == shares_of(
        graph, lambda a: sum(1 for _ in nx.all_simple_paths(built, "Q", a))
    )


@pytest.mark.parametrize("length", [5, 7, 12])
def test_sampled_pathconv_converges_on_algorithm_2(length, monkeypatch):
    monkeypatch.setattr(scorers, "WALKS", 200_000)
    graph = build([("abc", "1"), ("abd", "1"), ("ec", "2"), ("afbde", "3"), ("f", "2")])
    built = algorithm_1(graph)
    reached = dict.fromkeys((answer.answer for answer in graph.answers), 0)

    def walk(vertex, weight, edges, crossed):
        if vertex in reached:
            reached[vertex] += weight * (edges < length)
            return
        onward = [after for after in built[vertex] if not (crossed and built.has_edge(after, vertex))]
        for after in onward:
            walk(after, weight * scorers.GAMMA / len(onward), edges + 1, built.has_edge(after, vertex))

    walk("Q", 1, 0, crossed=False)
    expected = np.array(list(reached.values()))
    assert scorers.pathconv(graph, length) == pytest.approx(expected / expected.sum(), abs=0.005)
    assert scorers.pathconv_by_length(graph, [length, 20])[0] == scorers.pathconv(graph, length)


def test_pathconv_on_a_large_graph_is_seeded_and_favours_long_chains_that_agree():
    steps = [str(number) for number in range(30)]
    graph = build([(steps, "1")] * 9 + [("abcdefghijklmnopqrstuvwxyz", "2")])
    assert scorers.pathconv(graph) == scorers.pathconv(graph)
    assert scorers.pathconv(graph) not in (scorers.pathconv(graph, seed=1), scorers.vote(graph))
    assert scorers.pathconv(graph)[0] > 0.8
    assert scorers.pathconv(graph, max_length=5) == scorers.vote(graph)


@given(graphs, st.sampled_from([0.01, 0.1, 0.5, 2.0]))
def test_cenconf_is_katz_with_a_valid_alpha(graph, alpha):
    built, used = algorithm_1(graph), scorers.valid_alpha(graph, alpha)
    # Rounded: the largest eigenvalue is whole, and is computed poorly when it is repeated.
    eigenvalue = round(max(abs(np.linalg.eigvals(nx.to_numpy_array(built)))))
    assert used * eigenvalue < 1
    assert used == alpha or alpha * eigenvalue >= 1
    assert scorers.cenconf(graph, alpha) == shares_of(graph, nx.katz_centrality_numpy(built, used).get)


@given(graphs)
def test_the_other_centralities(graph):
    built = algorithm_1(graph)
    expected = {
        "closeness": nx.closeness_centrality(built),
        "pagerank": nx.pagerank(built, tol=1e-12, max_iter=1000),
        "laplacian": nx.laplacian_centrality(
            built.to_undirected(), nodelist=[a.answer for a in graph.answers]
        ),
    }
    for name, values in expected.items():
        assert centrality(graph, name) == shares_of(graph, values.get)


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


@given(st.text(st.sampled_from('"\\\n\r\0];{}&<a \ud800'), max_size=200))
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
