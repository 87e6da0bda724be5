"""The share of replies that were worse: by agreement, by a grader and by feedback."""

import pytest

from allroads.state import AuditRecord
from tests.state.support import audited, decision, give_feedback, log_audit


async def test_only_a_grader_clears_a_difference(url, started):
    store = await started(url)
    for index, verdict in enumerate([None, "worse", "failed", "not_worse", "not_worse"]):
        log_audit(store, index, agrees=False, verdict=verdict)
    for index in range(5, 10):
        log_audit(store, index)
    log_audit(store, "uncompared", agrees=None)

    worse = (await store.summary()).worse
    assert (worse.share.value, worse.share.count, worse.rests_on) == (0.3, 10, "grader")
    assert (worse.differed, worse.graded, worse.grader_failed) == (5, 4, 1)


@pytest.mark.parametrize("feedback_is_first", [False, True])
@pytest.mark.parametrize(
    ("found", "if_right", "if_wrong"),
    [
        ({"agrees": True}, False, False),
        ({"agrees": False}, False, True),
        ({"agrees": False, "verdict": "not_worse"}, False, True),
        ({"agrees": False, "verdict": "worse", "shadow": True}, True, False),
        ({"agrees": False, "verdict": "not_worse", "shadow": True}, False, False),
    ],
)
async def test_feedback_comes_first_whenever_it_arrives(
    url, started, found, if_right, if_wrong, feedback_is_first
):
    store = await started(url)
    pending = store.log(decision("a", audit_chance=0.5, audited=True, shadow=found.get("shadow", False)))
    if feedback_is_first:
        await give_feedback(store, "a", None, correct=True)
    final = audited("a", time=pending.time, **found)
    store.amend(pending, final, AuditRecord(id="a", time=final.time, route="auto", recording=None))
    await store.flush()

    for turn, (correct, is_worse) in enumerate([(True, if_right), (False, if_wrong), (None, final.worse)]):
        if turn or not feedback_is_first:
            await give_feedback(store, "a", "18", correct)
        summary = await store.summary()
        worse = (summary.trial or summary).worse
        assert (worse.share.value, worse.overturned) == (is_worse, is_worse != final.worse)
        assert (await store.decision("a"))["worse"] is is_worse
