"""Every kind of reply is checked by default, and the report says what check was made."""

import pytest

from tests.support import Say, chain, fail, tool_call

BALANCED = {"samples": {"min": 2, "max": 4}, "escalate": {"below": 0.75}}
TOOLS = [{"type": "function", "function": {"name": "stock"}}]
LONG = " ".join(f"Box {n} holds 6." for n in range(20)) + "\nThe answer is 18."


def calling(part):
    return Say(message={"tool_calls": [tool_call("stock", f'{{"part": "{part}"}}')]}, finish="tool_calls")


@pytest.mark.parametrize(
    ("kind", "reply", "other", "field"),
    [
        ("sql", "SELECT a FROM t LIMIT 1", "SELECT b FROM t WHERE c LIMIT 1", None),
        ("code", "```python\nx = 1\nprint(x)\nprint(2)\n```", "```python\nprint(2)\n```", None),
        ("json", '{"total": 1, "paid": true}', '{"total": 2, "paid": true}', "total"),
        ("fields", "Team: billing\nPriority: high", "Team: billing\nPriority: low", "priority"),
        ("prose", "The refund is on its way. It takes a week.", "We cannot refund this.", None),
        ("tool_call", calling("bolt"), calling("nut"), "stock.part"),
    ],
)
def test_agreement_is_served_and_a_difference_goes_up(upstream, serve, kind, reply, other, field):
    proxy = serve(BALANCED)
    upstream.script("small", reply).script("large", "Large.")
    agreed = proxy.chat(messages=[{"role": "user", "content": "Write it."}], tools=TOOLS)
    upstream.script("small", reply, other, reply, other)
    split = proxy.ask("Write it.", tools=TOOLS).allroads

    report = agreed.json["allroads"]
    assert (report["served_by"], report["confidence"], report["compared_as"]) == ("small", 1, kind)
    assert agreed.headers["x-allroads-compared-as"] == kind
    assert (split["served_by"], split["compared_as"], split["differs_in"]) == ("large", kind, field)


@pytest.mark.parametrize(
    ("policy", "samples"),
    [(BALANCED, 2), ({"escalate": {"lowest_percent": 15}}, 2), ({"escalate": {"below": 0.4}}, 4)],
)
def test_prose_that_finds_no_agreement_is_sampled_again_only_to_get_under_a_threshold(
    upstream, serve, policy, samples
):
    poems = (
        "Leaves fall on the road.",
        "Markets closed higher.",
        "A heron waits in mist.",
        "Snow hides my door.",
    )
    upstream.script("small", *poems).script("large", "Large.")
    assert serve(policy).ask("Write a poem.").allroads["samples"] == samples


def test_one_sample_is_compared_with_nothing(upstream, serve):
    upstream.script("small", chain(18))
    assert serve({"samples": {"min": 1, "max": 1}}).ask().allroads["compared_as"] is None


def test_copies_are_not_unanimous(upstream, serve):
    upstream.script("small", LONG).script("large", chain(18))
    report = serve(BALANCED).ask().allroads
    assert (report["served_by"], report["reason"]) == ("large", "the samples are copies")
    assert (report["confidence"], report["compared_as"]) == (None, None)


def test_a_call_left_in_the_text_is_not_served_even_when_the_large_model_fails(upstream, serve):
    upstream.script("small", '{"name": "stock", "arguments": {}}').script("large", fail(400, "No."))
    assert serve(BALANCED | {"open_ended": "accept"}).chat(tools=TOOLS).status == 400


@pytest.mark.parametrize(
    ("large", "agrees"), [("select t.a from t limit 1;", 1), ("SELECT b FROM t LIMIT 1", 0)]
)
async def test_an_audit_compares_as_the_samples_were(upstream, engine_with, log, large, agrees):
    upstream.script("small", "SELECT a FROM t LIMIT 1").script("large", large)
    async with engine_with(BALANCED, route={"audit_percent": 100}) as engine:
        await engine.complete({"model": "auto", "messages": [{"role": "user", "content": "Write the SQL."}]})
        audited = await log.final.get()
    assert (audited.compared_as, audited.agrees) == ("sql", agrees)


def test_feedback_reads_the_whole_request(upstream, serve):
    upstream.script("small", "B")
    proxy = serve(BALANCED, log={"text": True})
    messages = [
        {"role": "system", "content": "A) Billing\nB) Shipping"},
        {"role": "user", "content": "Lost."},
    ]
    for answer, is_right in ("Shipping", True), ("Billing", False):
        name = proxy.chat(messages=messages).json["allroads"]["id"]
        assert proxy.send("/v1/feedback", {"id": name, "answer": answer}).json["correct"] is is_right
