import pytest
from hypothesis import given
from hypothesis import strategies as st

from allroads.config import load_config
from allroads.engine.request.parse import estimate_prompt
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.adaptation import AdaptedPolicy
from allroads.offline.replay.engine import _make_up_tokens, replay
from allroads.offline.report.notes import policy_notes
from allroads.policy.protocol import Draw
from allroads.policy.settings import PolicySettings
from allroads.policy.signals.base import Logprobs
from allroads.policy.thresholds import ThresholdPolicy
from tests.offline.support import parsed, priced, reply, row

POLICY = PolicySettings.model_validate({"samples": {"min": 2, "max": 2}, "escalate": {"below": 0.9}})


def recording_of(*rows, **route):
    config = load_config(priced(**route))
    return PricedRecording.by_route(parsed(rows), config, config.routes["auto"])


@pytest.fixture
def drawing(monkeypatch):
    """Makes the policy draw this one wave, and gives the list of what it is then shown."""

    def draw(wave):
        def decide(policy, seen, history):
            shown.extend(seen.replies)
            return policy.conclude(seen, history) if seen.replies else wave

        shown = []
        monkeypatch.setattr(ThresholdPolicy, "next", decide)
        return shown

    return draw


def test_signals_and_rungs_come_out_as_recorded(drawing):
    shown = drawing(Draw(("small", "small", "middle"), logprobs=True, self_check=("small",)))
    small = [reply(1, p_true=0.25, logprobs={"mean": -0.02, "least": -3.5}), reply(18, p_true=1)]
    middle = [reply(18, "middle", cached_tokens=30, logprobs={"mean": -1, "least": -1})]
    recording = recording_of(row(small, middle=middle))
    [served] = replay(recording, PolicySettings(escalate=None))
    assert [(each.source, each.logprobs, each.p_true) for each in shown] == [
        ("small", Logprobs(-0.02, -3.5), pytest.approx(0.25)),
        ("small", None, 1),
        ("middle", Logprobs(-1, -1), None),
    ]
    checks = [each.check_usage for each in shown[:2]]
    assert all(usage.prompt > estimate_prompt(recording.rows[0].request) for usage in checks)
    assert 1e6 * served.usd == pytest.approx(2 * 160 + 640 + sum(usage.prompt + 2 for usage in checks))
    assert (served.samples, served.climbed, served.calls) == (2, True, 5)
    assert served.lacking == {"the log-probabilities of small"}


def test_what_was_not_recorded_is_named_and_not_made_up(drawing):
    shown = drawing(Draw(("small", "middle"), self_check=("small",)))
    recording = recording_of(row([18]), row([reply(18, p_true=0.5)], middle=[reply(18, "middle")]))
    notes = " ".join(
        policy_notes(AdaptedPolicy("It", POLICY, None, []), recording, replay(recording, POLICY))
    )
    assert [each.p_true for each in shown] == [None, None, 0.5, None]
    for wanted in ("a reply of middle", "a self-check by small"):
        assert f"It asked for {wanted}, which the recording lacks on 1 of" in notes


@given(st.lists(st.floats(-100, 0), min_size=1, max_size=50))
def test_any_replys_log_probabilities_can_be_replayed(values):
    recorded = Logprobs(round(sum(values) / len(values), 6), round(min(values), 6))
    again = [min(0, token["logprob"]) for token in _make_up_tokens(recorded)]
    assert (sum(again) / len(again), min(again)) == pytest.approx((recorded.mean, recorded.least), abs=1e-6)


@pytest.mark.parametrize("last", [[], [{"role": "assistant", "content": "1."}]], ids=["turns", "prefill"])
def test_an_earlier_assistant_turn_is_no_reflection(last):
    turns = [("user", "Hello"), ("assistant", "Hello!"), ("user", "How many eggs are there?")]
    request = {"messages": [{"role": role, "content": said} for role, said in turns] + last, "n": 3}
    recording = recording_of(
        row([18, 18], request=request, reflections={"step": reply(7), "plain": reply(7)})
    )
    [served] = replay(recording, POLICY)
    assert (served.reply, served.served_by) == (recording.rows[0].small[0], "small")
    assert 1e6 * served.usd == pytest.approx(320)


def test_the_requests_tools_and_format_are_enforced():
    tools = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
    asked = {"messages": [{"role": "user", "content": "Is it raining in Oslo?"}]}

    def calling(name):
        calls = [{"id": "1", "type": "function", "function": {"name": name, "arguments": "{}"}}]
        return row([reply(0, text=None, tool_calls=calls)] * 2, request=asked | {"tools": tools})

    as_json = asked | {"response_format": {"type": "json_object"}}
    rows = [calling("weather"), calling("unknown"), row([18, 18], request=as_json)]
    assert [each.served_by for each in replay(parsed(rows), POLICY)] == ["small", "large", "large"]


def test_models_that_share_no_request_each_serve_their_own():
    run = replay(parsed(row([reply(18, model)] * 2) for model in "aba"), POLICY)
    assert [(each.served_by, each.ran_out) for each in run] == [("a", False), ("b", False), ("a", False)]
