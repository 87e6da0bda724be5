"""`paper-cascade` and `paper-reflection`, served by a route that only names them."""

import itertools
import json
from pathlib import Path

import pytest

import allroads
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
from allroads.engine.sampling import prompts
from allroads.policy.settings import load_policy
from tests.policy.support import Route
from tests.support import QUESTION, Say, tool_call, user

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
# The same step in words that share nothing, so that only a judge can match them.
WORDINGS = ["Each carton holds half a dozen.", "Six go into one box.", "A single pack fits six of them."]


def said(body):
    return json.dumps(body["messages"][-1]["content"])


def is_judging(body):
    return "numbered pairs of steps" in said(body)


def small_model(answers, verdict="yes", second="Flaw: I added.\nStep 1: 3 * 6 = 18\nFinal answer: 18"):
    """Its samples give these answers in the order of their turns."""
    turns = itertools.count()

    def reply(body):
        if is_judging(body):
            return "\n".join(f"{number}: {verdict}" for number in range(1, 31))
        if "Review your reply" in said(body):
            return second
        turn = next(turns)
        answer = answers[turn % len(answers)]
        return f"Step 1: {WORDINGS[turn % 3]}\nStep 2: Try {turn} gives {answer}.\nFinal answer: {answer}"

    return reply


@pytest.fixture
def paper(serve, upstream):
    def start(name, small, **route):
        upstream.script("small", small).script("large", "The answer is 18.")
        # One call at a time, so that the script's order is that of the samples.
        return serve(f"paper-{name}", route=route, models={"small": {"max_concurrency": 1}})

    return start


def test_eleven_samples_are_asked_with_three_examples_and_a_judge_is_paid_for(paper, upstream):
    proxy = paper("cascade", small_model([18, 18, 18, 20]))
    reply = proxy.ask(temperature=0.2)
    judged = [body for body in upstream.bodies("small") if is_judging(body)]
    samples = [body for body in upstream.bodies("small") if not is_judging(body)]
    assert [body["temperature"] for body in samples] == [1] * 11
    assert {body["temperature"] for body in judged} == {0}
    prompt = samples[0]["messages"][-1]["content"]
    assert prompt.partition(QUESTION)[0].count("Final answer:") == 3
    assert (reply.choices[0].message.content, reply.allroads["action"]) == ("18", "accept")
    assert reply.allroads["cost_usd"] == pytest.approx(upstream.bill())
    assert upstream.bill() == pytest.approx((11 + len(judged)) * 30e-6)


def test_a_first_answer_that_no_other_sample_gives_has_no_confidence(paper, upstream):
    proxy = paper("cascade", small_model([20, *[18] * 10]))
    events = proxy.chat(stream=True).events
    text = "".join(choice["delta"].get("content") or "" for e in events for choice in e["choices"])
    [logged] = proxy.logged()
    assert (text, logged["action"], logged["confidence"]) == ("The answer is 18.", "escalate", 0)
    assert upstream.bodies("large")[0]["messages"] == user()
    assert not any(map(is_judging, upstream.bodies("small")))


def test_a_stream_holds_the_reply_without_the_steps(paper):
    events = paper("cascade", small_model([18, 18, 20])).chat(stream=True).events
    assert "".join(choice["delta"].get("content") or "" for e in events for choice in e["choices"]) == "18"


def test_the_reflection_names_flaws_in_the_first_reply_and_the_client_sees_none(paper, upstream):
    reply = paper("reflection", small_model([9, *[20] * 10]), escalate_to=[]).ask()
    *_, first, request = upstream.bodies("small")[-1]["messages"]
    assert first["content"].endswith("Final answer: 9")
    assert "name each flaw" in request["content"]
    assert (reply.choices[0].message.content, reply.allroads["action"]) == ("18", "reflect")


@pytest.mark.parametrize("name", ["cascade", "reflection"])
@pytest.mark.parametrize("form", ["tools", "json"])
def test_a_clients_format_gets_neither_examples_nor_a_list_of_flaws(paper, upstream, name, form):
    cities = itertools.chain(["Oslo"], itertools.repeat("Rome"))

    def model(_):
        arguments = json.dumps({"city": next(cities)})
        calling = Say(message={"tool_calls": [tool_call("weather", arguments)]}, finish="tool_calls")
        return calling if form == "tools" else arguments

    proxy = paper(name, model)
    upstream.script("large", model)
    asked = {"tools": TOOLS} if form == "tools" else {"response_format": {"type": "json_object"}}
    reply = proxy.ask(**asked)
    message = reply.choices[0].message
    served = message.tool_calls[0].function.arguments if form == "tools" else message.content
    assert json.loads(served) == {"city": "Rome"}
    assert reply.allroads["action"] == {"cascade": "escalate", "reflection": "reflect"}[name]
    assert not any("Final answer" in json.dumps(call.body) for call in upstream.received)


@pytest.mark.parametrize("scorer", ["pathweight", "pathconv", "cenconf", "vote", "fused"])
def test_the_first_reply_has_no_say_in_its_own_score(scorer):
    def sample(answer, *steps):
        return {"steps": steps, "answer": answer}

    others = [sample("1", "a", "b"), sample("1", "a", "c"), sample("2", "d", "c")]
    alone = {
        each["answer"]: each["confidence"] for each in allroads.score("?", others, scorer=scorer)["answers"]
    }
    for answer in "1", "2", "3":
        found = allroads.score("?", [sample(answer, "a", "c"), *others], scorer=scorer, pick="first")
        assert (found["answer"], found["confidence"]) == (answer, alone.get(answer, 0))
        assert found["answers"][0]["samples"][0] == 0


def test_a_tuned_policy_counts_every_sample_whatever_it_was_tuned_from():
    tuned = load_policy("tuned.yaml", Path(__file__).parents[2] / "stored/version-1")
    assessor = tuned.model_copy(update={"pick": "first"}).assessor(RequestView("How many?"))
    assert assessor.assess([Sample(f"It is {count}.") for count in (4, 5, 5)]).leader.answer == "5"


def test_the_first_reply_with_an_answer_stands_in_for_one_with_none():
    found = allroads.score("How many?", ["", "It is 4.", "It is 5.", "It is 5.", "It is 4."], pick="first")
    assert (found["answer"], found["confidence"]) == ("4", pytest.approx(1 / 4))
    assert allroads.score("How many?", ["It is 4."], pick="first")["confidence"] == 0


@pytest.mark.parametrize(("action", "other"), [("escalate", "reflect"), ("reflect", "escalate")])
def test_unanimous_requests_fill_only_a_share_that_ranks_them(action, other):
    rules = {action: {"lowest_percent": 15, "unanimous": True}, other: {"lowest_percent": 10}}
    route = Route({"samples": {"min": 3, "max": 3}, **rules})
    actions = [route.ask("aaa").action for _ in range(400)]
    # What an escalation leaves of the lowest places falls to the reflection.
    assert actions.count(action) / 400 == pytest.approx(0.15 if action == "escalate" else 0.25, abs=0.015)
    assert other not in actions


def test_the_examples_surround_a_message_of_parts_and_leave_earlier_turns_alone():
    parts = [{"type": "image_url", "image_url": {"url": "data:,"}}]
    earlier = [{"role": "system", "content": "Be brief."}]
    *kept, last = prompts.with_request_for_steps({"messages": [*earlier, *user(parts)]}, "three_shot")[
        "messages"
    ]
    assert (kept, last["content"][1:-1]) == (earlier, parts)
    assert (
        prompts.tokens_added_by("as_is")
        == 0
        < prompts.tokens_added_by("steps")
        < prompts.tokens_added_by("three_shot")
    )
