import contextlib
import json
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from allroads import RequestError
from allroads.models import UpstreamError
from allroads.models.replies.parse import parse_completion
from allroads.models.replies.streams import Assembler, StreamReader, as_chunks
from tests.support import Say, Upstream, chain, config_for, proxy_in_thread, user

KEYS = {"api_keys": ["first", {"key": "second", "name": "team"}], "admin_key": "admin"}


def json_values(*keys):
    leaves = (
        st.none() | st.booleans() | st.integers(-2, 3) | st.floats(-1, 2) | st.sampled_from([*keys, "", "{}"])
    )
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(keys), inner),
        max_leaves=8,
    )


@pytest.mark.parametrize(
    "path", ["/v1/chat/completions", "/v1/responses", "/v1/embeddings", "/v1/score", "/v1/feedback"]
)
@pytest.mark.parametrize("key", [None, "firs", "fïrst"])
def test_every_working_route_needs_a_key(serve, path, key):
    reply = serve(server=KEYS).send(path, {}, key)
    assert (reply.status, reply.json["error"]["code"]) == (401, "invalid_api_key")


def test_probes_need_no_key_but_the_model_list_does(serve):
    proxy = serve(server=KEYS)
    assert [proxy.send(path).status for path in ("/health", "/ready", "/v1/models")] == [200, 200, 401]


def test_only_allow_listed_fields_and_headers_go_upstream(upstream, serve):
    upstream.script("small", chain(1), chain(2), chain(3)).script("large", chain(18))
    smuggled = dict.fromkeys(
        ["api_base", "api_key", "extra_headers", "mock_response", "metadata", "fallbacks"], "x"
    )
    headers = {"Cookie": "a=b", "X-Api-Key": "second", "OpenAI-Organization": "o", "traceparent": "00-1"}
    proxy = serve(server=KEYS, models={"large": {"api_key": "ours"}})
    assert proxy.chat("second", headers, **smuggled).status == 200

    for call in upstream.received:
        assert not call.body.keys() & smuggled.keys()
        assert not call.headers.keys() & {"cookie", "x-api-key", "openai-organization"}
        assert call.headers["traceparent"] == "00-1"
        assert call.headers.get("authorization") == ("Bearer ours" if call.body["model"] == "large" else None)


def test_a_page_on_another_site_cannot_spend_through_an_open_proxy(serve):
    assert (
        serve().chat(headers={"Origin": "https://other.example", "Sec-Fetch-Site": "cross-site"}).status
        == 403
    )


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b"{nope", 400, "not valid JSON"),
        (b"\xff\xfe\xfa", 400, "not valid JSON"),
        (b"[]", 400, "JSON object"),
        (b"[" * 50_000, 400, "nested"),
        (b" " * 200_000, 413, "limits.max_body_mb"),
        ({"model": "auto"}, 400, "messages"),
        ({"messages": user()}, 400, "model"),
        ({"model": "auto", "messages": []}, 400, "messages"),
        ({"model": "auto", "messages": [{"role": "robot"}]}, 400, "role"),
        ({"model": "auto", "messages": user(5)}, 400, "content"),
        ({"model": "auto", "messages": user(), "n": 17}, 400, "limits.max_choices"),
        ({"model": "auto", "messages": user(), "max_tokens": "9"}, 400, "max_tokens"),
        (
            {"model": "auto", "messages": user(), "tools": [{"a": json.loads("[" * 300 + "]" * 300)}]},
            400,
            "nested",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused_with_its_cause(upstream, serve, body, status, named):
    reply = serve(limits={"max_body_mb": 0.1}).send("/v1/chat/completions", body)
    assert (reply.status, upstream.received) == (status, [])
    assert named in reply.json["error"]["message"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("chat/completions", {"messages": [None] * 1000}),
        ("chat/completions", {"messages": user([None] * 1000)}),
        ("chat/completions", {"messages": user(), "tools": [None] * 1000}),
        ("chat/completions", {"messages": user(), "allroads": {"x" * 10_000: 1}}),
        ("chat/completions", {"messages": user(), "allroads": {"scorer": "x" * 10_000}}),
        ("chat/completions", {"messages": user(), "allroads": {"json_fields": [None] * 1000}}),
        ("embeddings", {"input": [None] * 1000}),
        ("embeddings", {"input": [[None] * 1000]}),
        ("embeddings", {"input": "a", "model": "x" * 10_000}),
    ],
    ids=range(9),
)
def test_a_refusal_does_not_grow_with_the_request(serve, monkeypatch, path, body):
    """Listing a million mistakes would hold up every other request."""
    errors, counts = ValidationError.errors, []

    def counted(error, **options):
        counts.append(error.error_count())
        return errors(error, **options)

    monkeypatch.setattr(ValidationError, "errors", counted)
    reply = serve().send(f"/v1/{path}", {"model": "auto", **body})
    assert (reply.status, len(reply.text) < 1000, counts[0] < 10) == (400, True, True)


def test_a_wrong_path_gets_an_openai_shaped_hint(serve):
    proxy = serve()
    assert "end in /v1" in proxy.send("/chat/completions", {}).json["error"]["message"]
    assert proxy.send("/v1/chat/completions").status == 405


def test_half_an_emoji_breaks_nothing(upstream, serve):
    upstream.script("small", "Cut \ud83d here.\nThe answer is 18.")
    assert serve().chat(messages=user("Cut \ud83d")).json["allroads"]["answer"] == "18"


def test_an_answer_in_a_header_stays_text(upstream, serve):
    upstream.script("small", '{"a": "50% é\\r\\nSet-Cookie: x"}')
    reply = serve(server={"answer_header": True}).chat(response_format={"type": "json_object"})
    assert unquote(reply.headers["x-allroads-answer"]) == reply.json["allroads"]["answer"]
    assert "set-cookie" not in reply.headers


def test_feedback_is_for_ones_own_decisions(upstream, serve):
    upstream.script("small", chain(18))
    proxy = serve(server=KEYS)
    feedback = {"id": proxy.chat("second").json["allroads"]["id"], "answer": 18}
    assert [proxy.send("/v1/feedback", feedback, key).status for key in ("first", "second", "admin")] == [
        404,
        200,
        200,
    ]


def test_scoring_over_http(serve):
    proxy = serve()
    samples = [
        {"steps": list(steps), "answer": answer} for steps, answer in [("ab", "1"), ("ac", "1"), ("dc", "2")]
    ]
    scored = proxy.send("/v1/score", {"question": "q", "samples": samples}).json

    assert (scored["answer"], scored["confidence"]) == ("1", pytest.approx(8 / 14))
    assert proxy.send("/v1/score", {"question": "q", "samples": [5]}).status == 400


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    policy = {"prompt": "steps", "reflect": {"below": 1}, "escalate": {"below": 0.5}}
    with Upstream() as upstream:
        config = config_for(
            upstream,
            tmp_path_factory.mktemp("fuzzed"),
            policy,
            limits={"retries": 0, "breaker_failures": 10**6},
        )
        with proxy_in_thread(config) as proxy:
            yield upstream, proxy


_WORDS = (
    "type",
    "text",
    "function",
    "name",
    "arguments",
    "id",
    "json_schema",
    "schema",
    "samples",
    "min",
    "signature",
)
_FIELDS = (
    "tools",
    "functions",
    "tool_choice",
    "response_format",
    "stop",
    "n",
    "seed",
    "stream",
    "stream_options",
    "allroads",
)
_ODD = json_values(*_WORDS)
_MESSAGE_PARTS = st.dictionaries(
    st.sampled_from(["content", "tool_calls", "function_call", "reasoning", "extra_content"]),
    _ODD | st.lists(st.dictionaries(st.sampled_from(_WORDS), _ODD, max_size=3), max_size=2),
    max_size=2,
)


@settings(max_examples=150)
@given(
    st.dictionaries(st.sampled_from(_FIELDS), _ODD, max_size=2),
    st.lists(
        st.tuples(st.sampled_from(["user", "assistant", "tool"]), _MESSAGE_PARTS), min_size=1, max_size=2
    ),
    _MESSAGE_PARTS,
)
def test_no_request_or_reply_causes_an_internal_error(fuzzed, fields, messages, said):
    upstream, proxy = fuzzed
    odd = Say(body={"choices": [{"message": {"content": chain(18), **said}}]})
    upstream.script("small", odd).script("large", odd)
    reply = proxy.chat(messages=[{"role": role, **parts} for role, parts in messages], **fields)
    assert "allroads failed" not in reply.text


@given(
    json_values(
        "choices", "message", "delta", "tool_calls", "usage", "index", "error", "finish_reason", "function"
    )
)
def test_any_json_from_an_upstream_is_read_or_refused(choice):
    for reply in ({"choices": choice, "usage": choice}, {"choices": [choice]}):
        with contextlib.suppress(UpstreamError):
            assert list(as_chunks(parse_completion(json.loads(json.dumps(reply)), "m").raw))
        with contextlib.suppress(RequestError):
            (assembler := Assembler()).add(StreamReader("m").read(reply))
            assert assembler.build_completion().with_usage_estimate(1).usage.prompt == 1


@pytest.mark.parametrize("path", ["/", "/v1"])
def test_the_address_that_serve_prints_says_where_to_go(serve, path):
    reply = serve().send(path)
    assert (reply.status, "/dashboard" in reply.json["error"]["message"]) == (404, True)
