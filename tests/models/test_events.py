"""A reply as typed events."""

from allroads.models.replies import events
from allroads.models.replies.parse import parse_completion
from allroads.models.replies.streams import StreamReader, as_chunks
from tests.support import Say, completion, tokens, tool_call


def read(chunks, **options):
    reader = events.EventReader(**options)
    return [event for chunk in chunks for event in reader.read(chunk)] + list(reader.finish())


def whole(say, **options):
    return read(as_chunks(parse_completion(completion(say), "model").raw), **options)


def test_a_whole_reply_gives_each_of_its_parts_in_order():
    message = {"reasoning": "Hm.", "refusal": "No.", "tool_calls": [tool_call("eggs", "{}")]}
    found = whole(Say("Hi", message=message))

    assert [type(event).__name__ for event in found] == [
        "ReplyStarted",
        "ReasoningDelta",
        "TextDelta",
        "RefusalDelta",
        "ToolCallStarted",
        "ArgumentsDelta",
        "ReplyFinished",
    ]
    assert [event.text for event in found if hasattr(event, "text")] == ["Hm.", "Hi", "No.", "{}"]
    assert found[-1] == events.ReplyFinished("tool_calls", usage=tokens(10, 20))


def test_signed_blocks_replace_the_reasoning_that_they_repeat_only_if_asked_for():
    block = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    say = Say(message={"reasoning_content": "Hm.", "thinking_blocks": [block]})

    assert whole(say)[1:-1] == [events.ReasoningDelta("Hm.")]
    assert whole(say, with_thinking_blocks=True)[1:-1] == [events.ThinkingBlockDelta("Hm.", "s")]


def test_a_call_starts_once_its_name_is_complete():
    parts = [(0, {"name": "eg"}), (0, {"name": "gs"}), (1, {"name": "hens"}), (0, {"arguments": "{}"})]
    stream, reader, seen = StreamReader("model"), events.EventReader(), []
    for index, function in parts:
        chunk = stream.read(
            {"choices": [{"delta": {"tool_calls": [{"index": index, "function": function}]}}]}
        )
        seen += [(type(each), each.call.name) for each in reader.read(chunk.raw) if hasattr(each, "call")]
    started, _ = reader.finish()

    assert seen == [(events.ToolCallStarted, "eggs"), (events.ArgumentsDelta, "eggs")]
    assert started.call.name == "hens"
