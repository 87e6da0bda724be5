import threading

import openai
import pytest

from allroads import InputError
from allroads.confidence.scoring import stepwise
from tests.support import QUESTION, Say, chain, fail, user

ESSAY = (
    "Autumn comes slowly to the valley.\n\nThe leaves turn, and the light grows long over the quiet fields."
)
OTHER_ESSAY = (
    "Ships have always carried more than cargo.\n\nThey carry news, songs and the habits of distant ports."
)
REFLECT = {"samples": {"min": 3, "max": 3}, "escalate": None, "reflect": {"below": 0.9}}


def test_agreeing_samples_are_served_with_their_report(upstream, serve):
    upstream.script("small", chain(18))
    reply = serve().chat()

    assert reply.json["choices"][0]["message"]["content"] == chain(18)
    assert reply.json["usage"]["total_tokens"] == 30
    assert reply.json["allroads"] == {
        "id": reply.headers["x-request-id"],
        "action": "accept",
        "confidence": 1.0,
        "answer": "18",
        "compared_as": "short_answer",
        "differs_in": None,
        "checks": {},
        "samples": 3,
        "served_by": "small",
        "cost_usd": pytest.approx(90e-6),
        "cost_estimated": False,
        "degraded": False,
        "reason": "unanimous",
        "usage": {"prompt_tokens": 30, "completion_tokens": 60, "total_tokens": 90},
    }
    assert (reply.headers["x-allroads-action"], reply.headers["x-allroads-degraded"]) == ("accept", "false")
    assert not upstream.bodies("large")


def test_samples_get_their_own_parameters_and_the_large_model_the_clients(upstream, serve):
    upstream.script("small", chain(1), chain(2), chain(3)).script("large", chain(18))
    proxy = serve()
    reply = proxy.ask(temperature=0, seed=7, top_p=0.01, stop=["END"])

    assert reply.choices[0].message.content == chain(18)
    assert (reply.allroads["action"], reply.allroads["served_by"]) == ("escalate", "large")
    assert reply.allroads["cost_usd"] == pytest.approx(690e-6)
    samples = upstream.bodies("small")
    assert all(s["temperature"] == 0.8 and "top_p" not in s and s["stop"] == ["END"] for s in samples)
    seeds = {sample["seed"] for sample in samples}
    assert len(seeds) == 3
    sent = {"model": "large", "messages": user(), "temperature": 0, "seed": 7, "top_p": 0.01, "stop": ["END"]}
    assert upstream.bodies("large") == [sent]

    proxy.ask(seed=7)
    assert {sample["seed"] for sample in upstream.bodies("small")} == seeds


def test_a_wave_is_concurrent_and_takes_a_pool_in_turn(upstream, serve):
    for name in ("small", "second"):
        upstream.script(name, Say(chain(18), delay=0.3))
    serve(route={"sample": ["small", "second"]}, models={"second": {}}).ask()

    assert upstream.most_at_once == 3
    assert (len(upstream.bodies("small")), len(upstream.bodies("second"))) == (2, 1)


def test_sampling_stops_early_when_samples_agree(upstream, serve):
    upstream.script("small", chain(18))
    assert serve({"escalate": {"lowest_percent": 15}}).ask().allroads["samples"] == 2


def test_an_unknown_price_is_null_not_zero(upstream, serve):
    upstream.script("small", chain(18))
    assert serve(models={"small": {"price": None}}).ask().allroads["cost_usd"] is None


def test_an_accepted_answer_streams_properly(upstream, serve):
    upstream.script("small", Say(chain(18), message={"reasoning": "Six threes."}))
    chunks = list(serve().ask(stream=True, stream_options={"include_usage": True}))

    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[0].choices[0].delta.reasoning == "Six threes."
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == chain(18)
    assert (chunks[-2].choices[0].finish_reason, chunks[-2].allroads["action"]) == ("stop", "accept")
    assert (chunks[-1].choices, chunks[-1].usage.total_tokens) == ([], 30)


@pytest.mark.parametrize("model", ["auto", "large"])
def test_a_large_models_stream_is_passed_on_as_it_comes(upstream, serve, model):
    gate = threading.Event()
    upstream.script("small", chain(1), chain(2), chain(3)).script("large", Say("It is 18.", gate=gate))
    chunks = []
    for chunk in serve().ask(model=model, stream=True):
        chunks.append(chunk)
        if chunk.choices[0].delta.content == "It":
            gate.set()

    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "It is 18."
    assert chunks[-1].allroads["cost_usd"] == pytest.approx(690e-6 if model == "auto" else 600e-6)
    assert all(chunk.usage is None for chunk in chunks)


def test_a_reflection_is_a_second_turn_that_names_the_suspect_step(upstream, serve):
    wrong = "1. Each box holds 6 eggs.\n2. Three boxes hold 6 * 3 = 19 eggs.\nThe answer is 19."
    upstream.script("small", wrong, wrong, chain(18), "I get 18 eggs. The answer is 18.")
    reply = serve(REFLECT).ask()

    assert reply.choices[0].message.content == "I get 18 eggs. The answer is 18."
    assert (reply.allroads["action"], reply.allroads["samples"]) == ("reflect", 3)
    question, answer, request = upstream.bodies("small")[-1]["messages"]
    assert (question["content"], answer) == (QUESTION, {"role": "assistant", "content": wrong})
    assert "6 * 3 = 19" in request["content"]


@pytest.mark.parametrize("second_turn", [fail(400), Say("The answer is", finish="length"), ""])
def test_a_failed_reflection_leaves_the_first_answer(upstream, serve, second_turn):
    upstream.script("small", chain(19), chain(19), chain(18), second_turn)
    reply = serve(REFLECT).ask()
    assert (reply.choices[0].message.content, reply.allroads["degraded"]) == (chain(19), True)


@pytest.mark.parametrize(("reflected", "action"), [(18, "reflect"), (77, "escalate")])
def test_a_reflection_that_no_sample_supports_can_escalate(upstream, serve, reflected, action):
    upstream.script("small", chain(19), chain(19), chain(18), chain(reflected)).script("large", chain(18))
    reply = serve({**REFLECT, "reflect": {"below": 0.9, "escalate_unsupported": True}}).ask()
    assert (reply.choices[0].message.content, reply.allroads["action"]) == (chain(18), action)


@pytest.mark.parametrize("final", ["Final answer: 18", "**Final answer:** 18", "**Final Answer: 18**"])
def test_steps_that_we_asked_for_stay_out_of_the_content(upstream, serve, final):
    upstream.script("small", f"Step 1: 6 * 3 = 18\n{final}")
    reply = serve({"prompt": "steps"}).ask(max_tokens=5, stop="\n")

    message, sent = reply.choices[0].message, upstream.bodies("small")[0]
    assert (message.content, message.reasoning_content) == ("18", "Step 1: 6 * 3 = 18")
    assert reply.allroads["answer"] == "18"
    assert sent["messages"][0]["content"].startswith(f"{QUESTION}\n\nFirst reason in numbered steps")
    assert sent["max_tokens"] > 5
    assert "stop" not in sent


def test_our_own_final_line_does_not_turn_chat_into_an_answer(upstream, serve):
    upstream.script(
        "small", *(f"Step 1: Greet.\nFinal answer: {hi}! How can I help?" for hi in ("Hello", "Hi"))
    )
    report = serve({"prompt": "steps", "escalate": {"below": 0.9}}).ask("Hi").allroads
    assert (report["compared_as"], report["answer"]) == ("prose", None)


@pytest.mark.parametrize(("setting", "served_by"), [("accept", "small"), ("escalate", "large")])
def test_open_ended_requests_stop_at_two_replies(upstream, serve, setting, served_by):
    upstream.script("small", ESSAY, OTHER_ESSAY).script("large", ESSAY)
    proxy = serve({"open_ended": setting, "escalate": {"lowest_percent": 15}})
    report = proxy.ask("Write a short essay.").allroads

    assert (report["served_by"], report["samples"], report["confidence"]) == (served_by, 2, None)
    assert report["compared_as"] is None
    assert len(proxy.app.state.engine.store.history("auto").window("confidence")) == 0


@pytest.mark.parametrize(
    "sample", [Say(chain(18), finish="length"), "", "and so on " * 200, Say(message={"reasoning": chain(18)})]
)
def test_when_no_sample_is_whole_the_large_model_answers(upstream, serve, sample):
    upstream.script("small", sample).script("large", chain(18))
    report = serve().ask().allroads
    assert (report["action"], report["confidence"]) == ("escalate", None)


def test_a_cut_by_the_clients_own_limit_is_served_as_it_is(upstream, serve):
    upstream.script("small", Say("1. Each box", finish="length"))
    reply = serve().ask(max_completion_tokens=20)
    assert (reply.choices[0].finish_reason, reply.allroads["action"]) == ("length", "accept")


def test_names_resolve_to_routes_then_models_then_the_default(upstream, serve):
    upstream.script("small", chain(18)).script("large", "Hello.")
    with pytest.raises(openai.NotFoundError, match="Did you mean 'auto'"):
        serve().ask(model="atuo")
    proxy = serve(default_route="auto")

    assert proxy.ask(model="gpt-4o").allroads["action"] == "accept"
    assert proxy.ask(model="large").allroads["action"] == "bypass"
    assert [model.id for model in proxy.client.models.list()] == ["auto", "small", "large"]


def test_the_judges_calls_are_counted(upstream, serve):
    others = "1. One box has 6 eggs inside.\n2. So 3 boxes have 19 eggs.\nThe answer is 19."
    upstream.script("small", chain(18), chain(18), others).script("judge", "none")
    models = {"judge": {"price": {"input": 100, "output": 100}}}
    report = (
        serve({"samples": {"min": 3, "max": 3}, "matcher": "llm"}, route={"judge": "judge"}, models=models)
        .ask()
        .allroads
    )

    judged = len(upstream.bodies("judge"))
    assert judged >= 1
    assert report["cost_usd"] == pytest.approx(90e-6 + judged * 3000e-6)


def test_a_request_can_ask_for_step_scores(upstream, serve):
    upstream.script("small", chain(18), chain(18), chain(19))
    report = serve().ask(extra_body={"allroads": {"steps": True}}).allroads

    assert len(report["steps"]) == 3
    assert sorted(report["suspect_steps"], key=str) == [1, None, None]
    assert "allroads" not in upstream.bodies("small")[0]


def test_overrides_are_clamped_and_leave_the_route_alone(upstream, serve):
    upstream.script("small", chain(18))
    proxy = serve({"samples": {"min": 2, "max": 4}, "escalate": {"lowest_percent": 15}})

    assert proxy.chat(allroads={"samples": {"min": 1000, "max": 1000}}).json["allroads"]["samples"] == 4
    assert len(proxy.app.state.engine.store.history("auto").window("confidence")) == 0
    assert proxy.chat().json["allroads"]["samples"] == 2
    assert "Did you mean 'samples'" in proxy.chat(allroads={"sample": 3}).json["error"]["message"]


def test_no_spelling_of_a_count_escapes_the_clamp(upstream, serve):
    upstream.script("small", lambda body: chain(body["seed"]))
    proxy = serve({"samples": {"min": 2, "max": 4}})

    for samples in (50, "50", {"min": "50", "max": "50"}, {"min": 5e1, "max": 5e1}, {"max": None}):
        assert proxy.chat(allroads={"samples": samples}).json["allroads"]["samples"] == 4
    for samples in (0, "many", {"min": 3, "max": 2}):
        assert proxy.chat(allroads={"samples": samples}).status == 400


def test_chains_past_the_step_scorers_limit_cost_no_answer(upstream, serve, monkeypatch):
    def refuse(*_, **__):
        raise InputError("too many steps")

    upstream.script("small", chain(18), chain(18), chain(19))
    proxy = serve(REFLECT)
    for name in ("feedback", "attribute"):
        monkeypatch.setattr(stepwise, name, refuse)

    report = proxy.chat(allroads={"steps": True}).json["allroads"]
    assert (report["action"], report["degraded"]) == ("reflect", False)
    assert report["suspect_steps"] == [None] * 3
    assert {step["confidence"] for steps in report["steps"] for step in steps} == {None}


def test_overrides_can_be_capped_or_forbidden(upstream, serve):
    upstream.script("small", chain(18), chain(18), chain(19))
    override = {"escalate": {"below": 1}}
    assert (
        serve(route={"overrides": {"max_below": 0.2}}).chat(allroads=override).json["allroads"]["action"]
        == "accept"
    )
    assert serve(route={"overrides": {"allow": False}}).chat(allroads=override).status == 400
