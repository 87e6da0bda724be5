"""What the page is told, for decisions that the real engine made."""

import asyncio
import time

import pytest

from allroads.api.dashboard import endpoints
from allroads.api.dashboard.excerpt import excerpt
from allroads.api.dashboard.explanation import explain, thresholds
from allroads.policy.settings import PolicySettings
from allroads.state import StoreError
from allroads.state.windows import RollingWindow
from tests.state.support import decision
from tests.support import QUESTION, Say, chain, fail, user, wait_for

TEXT = {"text": True}
THREE = {"samples": {"min": 3, "max": 3}}
SPLIT = [chain(18), chain(18), chain(21)]
SCATTERED = [chain(18), chain(20), chain(21)]
PROSE = "Autumn leaves drift down, and the river carries them past the sleeping town."


def opened(proxy, **body):
    decision_id = proxy.chat(**body).json["allroads"]["id"]
    address = f"/dashboard/data/decisions/{decision_id}"
    wait_for(lambda: proxy.send(address).json.get("reason_code", "shadow") != "shadow")
    return proxy.send(address).json


def asked(proxy, question=QUESTION, route="auto"):
    return proxy.send("/dashboard/data/ask", {"route": route, "question": question})


def test_a_stored_decision_has_its_graph_and_its_suspect_step(serve, upstream):
    upstream.script("small", *SPLIT)
    found = opened(serve(log=TEXT))

    graph, chains = found["detail"]["graph"], found["detail"]["chains"]
    weights = {node["text"]: node["weight"] for node in graph["nodes"]}
    assert (weights["Each box holds 6 eggs."], weights["Three boxes hold 21 eggs."]) == (3, 1)
    assert [(a["answer"], len(a["samples"])) for a in graph["answers"]] == [("18", 2), ("21", 1)]
    assert graph["answers"][0]["confidence"] == pytest.approx(found["confidence"], abs=1e-6)
    suspects = [c["steps"][c["suspect"]] for c in chains if c["suspect"] is not None]
    assert suspects == ["Three boxes hold 21 eggs."]
    assert (found["question"], found["detail"]["served"]["answer"]) == (QUESTION, "18")


def test_the_graph_keeps_the_confidence_that_was_acted_on(serve, upstream):
    upstream.script("small", *SPLIT)
    found = opened(serve(log=TEXT), allroads={"scorer": "vote"})

    assert [a["confidence"] for a in found["detail"]["graph"]["answers"]] == pytest.approx([2 / 3, 1 / 3])


def test_opening_a_decision_asks_no_judge_and_leaves_the_event_loop(serve, upstream, monkeypatch):
    reworded = chain(21).replace("Each box holds 6 eggs.", "There are 6 eggs in every single box.")
    upstream.script("small", chain(18), chain(18), reworded).script("large", chain(18)).script("judge", "1")
    proxy = serve(THREE | {"matcher": "llm"}, route={"judge": "judge"}, models={"judge": {}}, log=TEXT)
    decision_id = proxy.chat().json["allroads"]["id"]
    calls, loops, describe_replies = len(upstream.received), [], endpoints.describe_replies
    monkeypatch.setattr(
        endpoints,
        "describe_replies",
        lambda *a: loops.append(asyncio._get_running_loop()) or describe_replies(*a),
    )

    reasoning = proxy.send(f"/dashboard/data/decisions/{decision_id}").json["detail"]

    assert upstream.bodies("judge")
    assert len(upstream.received) == calls
    assert reasoning["without_judge"]
    assert loops == [None]


def test_without_stored_text_only_the_playground_has_a_graph(serve, upstream):
    upstream.script("small", *SPLIT)
    proxy = serve()

    live = asked(proxy).json
    logged = proxy.send(f"/dashboard/data/decisions/{live['id']}")

    assert [a["answer"] for a in live["detail"]["graph"]["answers"]] == ["18", "21"]
    assert "eggs" not in logged.text
    assert (logged.json["votes"], logged.json["detail"]) == ([2, 1], None)
    for field in ("why", "votes", "confidence", "prompt_tokens", "large_cost_usd"):
        assert live[field] == logged.json[field]


def test_the_playground_runs_the_policy_of_a_shadow_route(serve, upstream):
    upstream.script("small", *SPLIT).script("large", chain(18))

    assert asked(serve(route={"shadow": True})).json["votes"] == [2, 1]


@pytest.mark.parametrize(
    ("small", "large", "settings", "why"),
    [
        (
            [chain(18)],
            chain(18),
            {},
            "All 3 samples gave the same answer, for a confidence of 1.00. Samples that all agree need no "
            "second opinion. So the reply of “small” was served.",
        ),
        (
            SCATTERED,
            chain(18),
            {},
            "1 of 3 samples gave the leading answer, for a confidence of 0.33. That is below the route's "
            "threshold of 0.6. So the request went to “large”.",
        ),
        (SPLIT, chain(18), {}, "That is clear of the route's thresholds"),
        (SCATTERED, fail(400), {}, "The large model failed, so the best reply of “small” was served."),
        (
            SCATTERED,
            chain(18),
            {"policy": THREE | {"escalate": {"lowest_percent": 90}}},
            "least confident 90%",
        ),
        (
            SPLIT,
            chain(18),
            {"policy": THREE | {"escalate": None, "reflect": {"below": 0.99}}},
            "reviewed its reasoning",
        ),
        (SCATTERED, chain(18), {"route": {"shadow": True}}, "would have escalated; in shadow mode, “large”"),
        (
            [fail(503), *SCATTERED],
            chain(18),
            {"limits": {"retries": 0}},
            "went to “large”. It is degraded: a",
        ),
        ([fail(400)], chain(18), {}, "Every call to the small models failed. So the request went to"),
        (
            [Say("1. Each", finish="length")],
            chain(18),
            {},
            "No sample gave an answer. That counts as no confidence",
        ),
        ([PROSE], PROSE, {"policy": THREE | {"open_ended": "accept"}}, "the replies were not checked"),
        (
            ['{"a": 1, "b": 1}', '{"a": 1, "b": 2}', '{"a": 1, "b": 3}'],
            PROSE,
            {},
            "The samples first differed in “b”. 1 of 3 samples gave the leading answer",
        ),
        (SPLIT, chain(18), {"route": {"bypass": {"name": "x", "contains": "eggs"}}}, "the bypass rule “x”"),
    ],
)
def test_each_action_is_explained(serve, upstream, small, large, settings, why):
    upstream.script("small", *small).script("large", large)
    found = opened(serve(log=TEXT, **settings))

    assert why in found["why"]


def test_an_explanation_never_rounds_up_to_its_threshold():
    fields = {"samples": 5, "votes": [3, 2], "served_by": "large", "degraded": False, "shadow": False}
    fields |= {"action": "escalate", "confidence": 0.599, "status": "ok", "differs_in": None, "calls": []}

    assert "0.599. That is below" in explain(
        fields | {"rungs": 0, "reason_code": "below", "reason_value": 0.6}
    )


def test_a_percentage_is_shown_as_its_present_cut_off():
    window = RollingWindow(1000)
    for index in range(1000):
        window.add(0.5 + index / 2000)

    def cut_offs(**rules):
        return [line["at"] for line in thresholds(PolicySettings(**rules), window)]

    assert cut_offs() == []
    lowest = {"escalate": {"lowest_percent": 20}, "reflect": {"lowest_percent": 10}}
    assert cut_offs(**lowest) == pytest.approx([0.6, 0.65], abs=0.002)
    assert cut_offs(**lowest | {"escalate": {"below": 0.7}}) == pytest.approx([0.7, 0.75], abs=0.002)


def test_the_cut_off_comes_from_the_window_that_survives_a_restart(serve, upstream):
    upstream.script("small", *SCATTERED * 8).script("large", chain(18))
    policy = THREE | {"escalate": {"lowest_percent": 50}}
    first = serve(policy)
    for _ in range(8):
        first.chat()
    second = serve(policy)

    def cut_off():
        return second.send("/dashboard/data/overview").json["routes"][0]["thresholds"][0]["at"]

    assert wait_for(lambda: cut_off() == pytest.approx(1 / 3, abs=0.001), 10)


def test_decisions_are_listed_by_route_action_time_and_page(serve):
    proxy, now = serve(), time.time()
    store = proxy.app.state.engine.store
    for index in range(30):
        store.log(decision(index, time=now - 60 - index))
    store.log(decision("other", route="other", action="escalate"))
    store.log(decision("old", time=now - 7200))

    def listed(query):
        page = proxy.send(f"/dashboard/data/decisions?{query}").json
        return [row["id"] for row in page["decisions"]], page["older"]

    first, older = listed("route=auto")
    assert first == [str(index) for index in range(25)]
    assert listed(f"before={older}") == (["25", "26", "27", "28", "29", "old"], None)
    assert listed(f"before={now - 87.5}&hours=1") == (["28", "29"], None)
    assert listed("action=escalate") == (["other"], None)
    assert proxy.send("/dashboard/data/overview?route=auto&hours=1").json["summary"]["requests"] == 30


def test_the_totals_and_the_list_cover_the_same_day(serve):
    proxy, now = serve(), time.time()
    for index in range(300):
        proxy.app.state.engine.store.log(decision(index, time=now - 300 - 600 * index))
    listed, query = 0, ""
    while query is not None:
        page = proxy.send(f"/dashboard/data/decisions?hours=24{query}").json
        listed, query = listed + len(page["decisions"]), page["older"] and f"&before={page['older']}"

    assert listed == proxy.send("/dashboard/data/overview?hours=24").json["summary"]["requests"] == 144


def test_the_page_and_the_metrics_give_one_saving(serve, upstream):
    upstream.script("small", *SPLIT, *SCATTERED, *[chain(18)] * 60).script("large", chain(18))
    proxy = serve(route={"audit_percent": 50})
    for index in range(12):
        proxy.chat(headers={"x-allroads-tag": "ab"[index % 2]})
    wait_for(lambda: proxy.metric("routed") == 12)
    summary = proxy.send("/dashboard/data/overview").json["summary"]

    saved = proxy.metric("always_large_cost_usd") - proxy.metric("cost_usd") - proxy.metric("audit_cost_usd")
    assert summary["savings"]["saved_usd"] == pytest.approx(saved)
    for parts in summary["splits"].values():
        assert sum(part["savings"]["saved_usd"] for part in parts.values()) == pytest.approx(saved)


def test_a_percentage_rule_tells_the_cut_off_that_it_had(serve, upstream):
    upstream.script("small", *SCATTERED).script("large", chain(18))
    found = opened(serve(THREE | {"escalate": {"lowest_percent": 50}}))

    # In an empty window, ten imagined values and this one share the ranks.
    assert found["cut_off"] == pytest.approx(0.55, abs=0.001)
    assert "The cut-off was then 0.55." in found["why"]


def test_without_stored_text_a_reflection_and_an_audit_leave_none(serve, upstream, tmp_path):
    upstream.script("small", *SPLIT, chain(18)).script("large", chain(18))
    proxy = serve(THREE | {"escalate": None, "reflect": {"below": 0.99}}, route={"audit_percent": 100})
    proxy.chat()
    wait_for(lambda: proxy.metric("audits"))

    assert (proxy.logged()[0]["action"], proxy.logged()[0]["agrees"]) == ("reflect", True)
    assert not any(b"eggs" in file.read_bytes() for file in tmp_path.glob("state.db*"))


def test_bad_input_names_its_cause(serve):
    proxy = serve()

    for query in (
        "hours=soon",
        "hours=-1",
        "hours=nan",
        "action=dance",
        "rout=auto",
        "flag=odd",
        "before=noon",
    ):
        reply = proxy.send(f"/dashboard/data/decisions?{query}")
        assert (reply.status, query.split("=")[0] in reply.text) == (400, True)
    assert proxy.send("/dashboard/data/overview?hours=1e308").status == 200
    assert proxy.send("/dashboard/data/decisions/none").status == 404
    assert {asked(proxy, question=blank).status for blank in ("", " \n\u3000")} == {400}
    assert "Did you mean 'auto'" in asked(proxy, route="atuo").text


def test_problems_are_reported_and_the_playground_works_while_the_store_is_down(serve, upstream, monkeypatch):
    upstream.script("small", *SPLIT)
    proxy = serve()

    async def down(*_):
        raise StoreError("the disk is full")

    monkeypatch.setattr(proxy.app.state.engine.store, "summary", down)
    monkeypatch.setattr(proxy.app.state.engine.store, "decision", down)
    proxy.app.state.config_problem = "refused"

    overview = proxy.send("/dashboard/data/overview").json
    assert overview["summary"] is None
    assert overview["problems"] == {"state": "the disk is full", "config": "refused"}
    assert asked(proxy).json["votes"] == [2, 1]


@pytest.mark.parametrize(
    ("code", "chance", "worse", "told"),
    [
        ("promise_check", 0.1, False, "was 10%. The spot check found the cheap reply no worse."),
        ("promise_check", 0.1, None, "so far counts as worse."),
        ("promise_check", 1, None, "made no spot check."),
        ("unanimous", 0.3, None, "a 30% chance of a spot check, and it was not chosen."),
    ],
)
def test_a_promises_random_check_is_explained(code, chance, worse, told):
    record = decision(1, reason_code=code, chance_up=chance, cheap_was_worse=worse)
    assert explain(vars(record)).endswith(told)


def test_without_stored_text_no_counterexample_is_kept_or_shown(serve, upstream, tmp_path):
    upstream.script("small", *(f"SELECT age FROM people WHERE age > {n}" for n in (7, 7, 8)))
    proxy = serve(route={"checks": ["sql"]})

    found = asked(proxy, "CREATE TABLE people (age INTEGER);\nWhich ages are over 7?").json
    proxy.logged()

    assert found["checks"] == {"sql": "passed"}
    assert [each["counterexample"] for each in found["detail"]["differences"]] == [None]
    assert not any(b"people" in file.read_bytes() for file in tmp_path.glob("state.db*"))


def test_an_audit_keeps_the_rows_on_which_the_large_models_query_differed(serve, upstream):
    upstream.script("small", "SELECT age FROM t WHERE age > 7").script(
        "large", "SELECT age FROM t WHERE age >= 7"
    )
    proxy = serve(route={"checks": ["sql"], "audit_percent": 100}, log=TEXT)
    name = proxy.chat(messages=user("CREATE TABLE t (age INTEGER);\nWhich are over 7?")).json["allroads"][
        "id"
    ]

    [found] = wait_for(lambda: proxy.send(f"/dashboard/data/decisions/{name}").json["detail"]["differences"])

    assert (found["other"], found["fields"]) == ("large", ["WHERE"])
    assert ["7" in found["counterexample"][side].split() for side in ("first", "second")] == [False, True]


def test_saving_an_answer_that_cannot_be_graded_keeps_the_verdict(serve, upstream):
    upstream.script("small", chain(18))
    proxy = serve()
    name = proxy.chat().json["allroads"]["id"]
    proxy.send("/dashboard/data/feedback", {"id": name, "correct": False})

    assert proxy.send("/dashboard/data/feedback", {"id": name, "answer": "21"}).json == {"correct": False}


@pytest.mark.parametrize(
    ("feedback", "reference"),
    [
        ({"correct": True}, ("feedback", True)),
        ({"correct": False}, ("nothing", False)),
        ({"answer": "99"}, ("truth", False)),
    ],
)
def test_no_step_is_marked_against_an_answer_that_feedback_calls_wrong(serve, upstream, feedback, reference):
    upstream.script("small", *SPLIT)
    proxy = serve(log=TEXT)
    name = proxy.chat().json["allroads"]["id"]
    proxy.send("/v1/feedback", {"id": name, **feedback})

    detail = proxy.send(f"/dashboard/data/decisions/{name}").json["detail"]

    assert (detail["marked_against"], detail["has_reference"]) == reference
    assert any(each["suspect"] is not None for each in detail["chains"]) == reference[1]


LONG = "A line of a long document that goes on for a while.\n" * 9


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (f"```sql\nCREATE TABLE t (\n{' a INT,' * 50}\n);\n```\nList the rows.", "List the rows."),
        (f"{LONG}Who wrote it?\nA) Ann\nB) Bo", "… Who wrote it?\nA) Ann\nB) Bo"),
        (f"{LONG}Question: Name the author.", "… Question: Name the author."),
        (f"Who wrote this?\n{LONG}", f"Who wrote this?\n{LONG}".strip()),
        (f"CREATE TABLE t ({'a INT, ' * 50});", f"CREATE TABLE t ({'a INT, ' * 50});"),
    ],
)
def test_the_heading_of_a_long_message_is_its_question(message, shown):
    assert excerpt(message) == shown


@pytest.mark.parametrize(
    ("path", "body", "question", "why"),
    [
        ("chat/completions", {"model": "atuo", "messages": user()}, QUESTION, "Did you mean 'auto'"),
        ("chat/completions", {"model": "auto", "messages": user(), "n": 0}, QUESTION, "(400): "),
        ("responses", {"model": "atuo", "input": QUESTION}, QUESTION, "Did you mean 'auto'"),
        ("messages", {"model": "auto", "messages": [7, {"role": "user", "content": {}}]}, "", "(400): "),
    ],
)
def test_a_refused_request_shows_what_was_sent_and_why_it_was_refused(serve, path, body, question, why):
    proxy = serve(log=TEXT)
    proxy.send(f"/v1/{path}", body)

    found = proxy.send(f"/dashboard/data/decisions/{proxy.logged()[0]['id']}").json

    assert (found["question"], found["detail"]["request"]["model"]) == (question, body["model"])
    assert why in found["why"]
