"""End to end on a real model."""

import pytest

from tests.support import proxy_in_thread

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    model = {"model": "local/HuggingFaceTB/SmolLM2-135M-Instruct", "params": {"max_tokens": 24}}
    policy = {"samples": {"min": 3, "max": 3}, "escalate": {"below": 0.5}}
    config = {
        "models": {"tiny": model},
        "routes": {"auto": {"sample": "tiny", "escalate_to": "tiny", "policy": policy}},
        "state": f"sqlite:///{tmp_path_factory.mktemp('local')}/state.db",
    }
    with proxy_in_thread(config) as running:
        yield running


def test_a_wave_is_one_batch_and_the_answer_is_served(proxy):
    reply = proxy.ask("What is the capital of France?", seed=1, temperature=0)

    assert "Paris" in reply.choices[0].message.content
    assert reply.allroads["samples"] == 3
    calls = [
        line
        for line in proxy.send("/metrics").text.split("\n")
        if line.startswith("allroads_upstream_calls_total")
    ]
    assert [line.split()[-1] for line in calls if 'purpose="sample"' in line] == ["1.0"]


def test_choices_differ_and_a_seed_repeats_them(proxy):
    def texts():
        reply = proxy.ask("Invent a name for a ship.", model="tiny", n=3, seed=5, max_tokens=10)
        return [choice.message.content for choice in reply.choices]

    first = texts()
    assert len(set(first)) > 1
    assert texts() == first


def test_a_stream_says_what_the_whole_reply_says_up_to_a_stop(proxy):
    asked = {"content": "What is the capital of France?", "model": "tiny", "temperature": 0}
    whole = proxy.ask(**asked).choices[0].message.content
    chunks = list(proxy.ask(**asked, stream=True, stop="Paris"))

    assert len(chunks) > 3
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.partition("Paris")[0]
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_a_reply_does_not_depend_on_the_prompt_before_it(proxy):
    def answer(country):
        reply = proxy.ask(f"What is the capital of {country}?", model="tiny", temperature=0, max_tokens=10)
        return reply.choices[0].message.content

    first, longer, back, repeated = map(answer, ["Italy", "the Kingdom of Spain", "Italy", "Italy"])

    assert "Rome" in first
    assert "Madrid" in longer
    assert back == repeated == first
