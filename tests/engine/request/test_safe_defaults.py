"""Nothing is switched off, dropped or served unfit in silence."""

import json

import pytest

from tests.support import STALL, Say, chain, fail, user, wait_for

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "count", "schema": SCHEMA}}
CONSTRAINED = {
    "store": False,
    "provider": {"zdr": True},
    "cache_salt": "team-a",
    "service_tier": "flex",
    "guided_choice": ["18", "19"],
}


@pytest.mark.parametrize(
    ("policy", "action", "reason"),
    [({"temperature": 1}, "escalate", "below 0.75"), ({"escalate": None}, "accept", "no threshold is set")],
)
def test_a_policy_escalates_unless_it_says_not_to(upstream, serve, policy, action, reason):
    upstream.script("small", *map(chain, range(1, 11))).script("large", chain(18))
    report = serve(policy).ask().allroads
    assert (report["action"], report["reason"]) == (action, reason)


@pytest.mark.parametrize(("large", "served"), [(chain(20), 20), (fail(400), 18)])
def test_a_reflection_that_no_sample_gave_never_replaces_the_majority(upstream, serve, large, served):
    upstream.script("small", *map(chain, (18, 18, 18, 19, 77))).script("large", large)
    policy = {"samples": {"min": 4, "max": 4}, "scorer": "vote", "reflect": {"below": 0.9}}
    assert serve(policy).ask().choices[0].message.content == chain(served)


@pytest.mark.parametrize(
    "route",
    [
        {"budget": {"usd": 0}},
        {"budget": {"usd": 0, "when_spent": "small_only"}},
        {"bypass": {"contains": "eggs"}},
    ],
)
def test_shadow_mode_serves_the_large_model_whatever_stops_the_shadow(upstream, serve, route):
    upstream.script("small", chain(19)).script("large", chain(18))
    proxy = serve(route={"shadow": True, **route})
    assert [proxy.ask().allroads["served_by"] for _ in range(2)] == ["large"] * 2
    assert not any(row["audited"] for row in proxy.logged(2))
    assert not upstream.bodies("small")


def test_constraints_reach_every_call(upstream, serve):
    other = "1. One box has 6 eggs inside.\n2. So 3 boxes have 19 eggs.\nThe answer is 19."
    upstream.script("small", chain(18), chain(18), other).script("large", chain(18)).script("judge", "none")
    # The judge is asked only where the graph can change the vote, which takes three samples.
    policy = {"samples": {"min": 3, "max": 3}, "escalate": {"below": 1}, "matcher": "llm", "prompt": "steps"}
    proxy = serve(policy, route={"judge": "judge"}, models={"judge": {}})
    proxy.chat(**CONSTRAINED)
    proxy.chat(model="large", **CONSTRAINED)
    proxy.send("/v1/responses", {"model": "large", "input": "Hi", **CONSTRAINED})

    calls = [*upstream.bodies("small"), *upstream.bodies("large")]
    assert [CONSTRAINED.items() <= body.items() for body in calls] == [True] * 6
    assert calls[0]["messages"] == user()
    assert upstream.bodies("judge")[0]["provider"] == {"zdr": True}
    assert "guided_choice" not in upstream.bodies("judge")[0]


def test_a_client_can_only_tighten_the_configs_privacy(upstream, serve):
    upstream.script("large", "Hello.")
    params = {"store": False, "provider": {"zdr": True, "only": ["ours"]}}
    asked = {"store": True, "provider": {"zdr": False, "data_collection": "deny"}}
    serve(models={"large": {"params": params}}).chat(model="large", **asked)
    sent = upstream.received[0].body
    assert (sent["store"], sent["provider"]) == (False, params["provider"] | {"data_collection": "deny"})


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"cache_salt": "a"}, "cache_salt"),
        ({"provider": {"order": ["theirs"]}}, "provider.order"),
        ({"guardrails": ["pii"]}, "guardrails"),
    ],
)
def test_a_constraint_that_would_be_lost_is_refused_by_name(upstream, serve, fields, param):
    reply = serve(models={"large": {"drop_params": ["cache_salt"]}}).chat(**fields)
    assert (reply.status, reply.json["error"]["param"], upstream.received) == (400, param, [])


def test_a_gateway_is_told_the_cost_of_all_calls(upstream, serve):
    upstream.script("small", *map(chain, (17, 18, 19))).script("large", chain(18))
    reply = serve().chat()
    cost = 90e-6 + 600e-6
    assert reply.json["usage"]["cost"] == pytest.approx(cost)
    assert float(reply.headers["x-litellm-response-cost"]) == pytest.approx(cost)


@pytest.mark.parametrize("status", [401, 429, 500])
def test_an_outage_of_the_small_model_is_flagged(upstream, serve, status):
    upstream.script("small", fail(status)).script("large", chain(18))
    proxy = serve(limits={"retries": 0})
    assert proxy.ask().allroads["degraded"]
    assert proxy.send("/ready").json == {"status": "degraded", "failing_models": ["small"]}
    upstream.script("small", chain(18))
    assert not proxy.ask().allroads["degraded"]
    assert proxy.send("/ready").json == {"status": "ok"}


@pytest.mark.parametrize("policy", ["careful", "balanced"])
def test_a_slow_sample_does_not_escalate_a_unanimous_request(upstream, serve, policy):
    upstream.script("small", chain(18), STALL, chain(18))
    report = serve(policy, limits={"straggler_seconds": 0.3}).ask().allroads
    assert (report["reason"], report["confidence"], report["samples"]) == ("unanimous", 1, 3)


@pytest.mark.parametrize(
    "route",
    [{"escalate_to": [], "policy": {"escalate": None}}, {"budget": {"usd": 0, "when_spent": "small_only"}}],
)
def test_json_that_breaks_its_schema_is_never_served(upstream, serve, route):
    upstream.script("small", '{"n": "many"}')
    assert serve(route=route).chat(response_format=FORMAT).status == 502


def test_json_that_breaks_its_schema_is_not_one_of_n_choices(upstream, serve):
    upstream.script("small", '{"n": 1}', '{"n": "many"}', '{"n": 1}')
    choices = serve().chat(response_format=FORMAT, n=3).json["choices"]
    assert [choice["message"]["content"] for choice in choices] == ['{"n": 1}'] * 3


@pytest.mark.parametrize(
    ("pattern", "status"),
    [("(a{3000}){3000}", 400), ("((a{99}){99}b){99}", 400), (r"^(\d{4}-){3}.{0,65535}$", 200)],
)
def test_a_pattern_that_would_fill_the_memory_is_refused(upstream, serve, pattern, status):
    upstream.script("small", '{"id": "1111-2222-3333-x"}')
    schema = {"properties": {"id": {"pattern": pattern}}}
    reply = serve().chat(response_format={"type": "json_schema", "json_schema": {"schema": schema}})
    assert reply.status == status


@pytest.mark.parametrize("depth", [150, 199, 300])
def test_a_deeply_nested_reply_is_not_our_failure(upstream, serve, depth):
    nested = json.loads("[" * depth + "]" * depth)
    upstream.script("large", Say("Hello.", message={"extra": nested}))
    proxy = serve(log={"text": True})
    assert {proxy.chat(model="large", stream=stream).status for stream in (False, True)} <= {200, 502}


def test_overrides_stay_within_the_routes_bounds(upstream, serve):
    upstream.script("small", "Leaves fall on the road.")
    proxy = serve(route={"overrides": {"max_samples": 3, "max_below": 0.8}})
    report = proxy.chat(messages=user("Write a poem."), allroads={"open_ended": "escalate"}).json["allroads"]
    assert report["served_by"] == "small"
    assert [proxy.chat(n=n).status for n in (3, 4)] == [200, 400]


def test_litellm_is_not_sent_to_a_private_address(upstream, serve):
    upstream.script("large", "A cat.")
    through = {
        "model": "openai/large",
        "base_url": None,
        "images": True,
        "params": {"api_base": upstream.url},
    }
    proxy = serve(models={"large": through | {"api_key": "ours"}})

    def about(url):
        return proxy.chat(
            model="large", messages=user([{"type": "image_url", "image_url": {"url": url}}]), **CONSTRAINED
        )

    assert (about(f"{upstream.url}/cat.png").status, upstream.received) == (400, [])
    assert about("data:image/png;base64,AAAA").status == 200
    assert wait_for(lambda: upstream.received)[0].body.items() >= CONSTRAINED.items()


@pytest.mark.parametrize("model", ["auto", "large"])
def test_a_prompt_that_no_model_can_hold_is_refused_and_not_cut(upstream, serve, model):
    proxy = serve(models={name: {"context_tokens": 50} for name in ("small", "large")})
    reply = proxy.chat(model=model, messages=user("word " * 100))
    assert (reply.json["error"]["code"], upstream.received) == ("context_length_exceeded", [])
