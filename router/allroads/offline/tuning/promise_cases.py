"""A recorded request as a promise would study it, and beside that what only the recording knows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice

from allroads.engine.followup.grader import comparing
from allroads.engine.promise.check import MOST_SAMPLES_OF_ONE_MODEL
from allroads.engine.request.parse import ChatRequest, estimate_prompt
from allroads.engine.sampling import prompts
from allroads.fitting.cases import Case
from allroads.offline.recording.cost_estimate import GRADING_TOKENS
from allroads.offline.recording.format import RecordedReply, RecordedRequest, pool_of
from allroads.offline.recording.marking import Basis, Marking
from allroads.offline.recording.pricing import PricedRecording, Pricing
from allroads.offline.tuning.cases import read_case
from allroads.policy.settings import PolicySettings
from allroads.prices import Price, cost_of
from allroads.usage import Usage
from allroads.wire import estimate_tokens


@dataclass(frozen=True)
class RecordedCase:
    """Each tuple follows the case's replies."""

    compared: Case
    """Marked by the comparer alone."""
    is_comparable: bool
    cleared: tuple[bool, ...]
    """By a grader."""
    grading: tuple[Usage, ...]
    """What a grader's call about each would take."""
    truths: tuple[float, ...] | None
    """From labels or a gold answer, with the large model's last."""

    @cached_property
    def worse(self) -> tuple[bool, ...]:
        """A reply with no answer is worse, and no grader is asked."""
        pairs = zip(self.compared.replies, self.cleared, strict=True)
        return tuple(not (reply.quality or (cleared and reply.kind)) for reply, cleared in pairs)

    def grading_usd(self, places: Iterable[int], price: Price | None) -> float:
        """One call for each distinct answer among these that is not the large model's."""
        if price is None or not self.is_comparable:
            return 0
        replies = ((place, self.compared.replies[place]) for place in places)
        distinct = {
            -1 - place if reply.answer is None else reply.answer: place
            for place, reply in replies
            if reply.kind and not reply.quality
        }
        return sum(cost_of(self.grading[place], price) for place in distinct.values())

    def case(self, grader: Price | None) -> Case:
        """To learn from."""
        marked = zip(self.compared.replies, self.worse, strict=True)
        replies = tuple(replace(reply, quality=1.0 - worse) for reply, worse in marked)
        grading_usd = sum(self.grading_usd([place], grader) for place in range(len(replies))) / len(replies)
        return replace(self.compared, replies=replies, grading_usd=grading_usd)


def read_recorded(row: RecordedRequest, settings: PolicySettings) -> RecordedCase:
    row = _as_studied(row, settings)
    unknown = {"quality": None, "verdict": None}
    if not (settings.tuned and settings.tuned.self_check):
        unknown["p_true"] = None
    roles = {"small": row.small, "middle": row.middle, "large": row.large}
    unmarked = {role: tuple(r.model_copy(update=unknown) for r in own) for role, own in roles.items()}
    case, _ = read_case(row.model_copy(update={**unmarked, "gold": None}), settings)
    marking, cheap, large = Marking(row, settings), (*row.small, *row.middle), row.large[0]
    is_known = marking.can_grade and marking.basis in (Basis.LABELS, Basis.GOLD)
    prompt = estimate_prompt(comparing(ChatRequest(row.request), _said(large), ""))
    return RecordedCase(
        replace(case, large=replace(case.large, quality=1.0)),
        is_comparable=large.usable,
        cleared=tuple(reply.verdict == "not_worse" for reply in cheap),
        grading=tuple(Usage(prompt + estimate_tokens(_said(reply)), GRADING_TOKENS) for reply in cheap),
        truths=tuple(map(marking.quality, (*cheap, large))) if is_known else None,
    )


def grading_terms(lineup: PricedRecording, pricing: Pricing) -> tuple[Price | None, list[str]]:
    """The grader's price, or None for no grader, and what the report must say of it."""
    has_verdicts = any(reply.verdict for row in lineup.rows for reply in row.replies)
    if not (has_verdicts or pricing.grader):
        return None, []
    price = pricing.grader_price
    notes = {
        "The grader's price is unknown, so under a promise it is priced as the large model.": price is None,
        "The recording holds no verdicts, so under a promise the route's grader is paid for and clears "
        "nothing. Record with the grader to see what it would save.": not has_verdicts,
    }
    return price or lineup.large_price, [note for note, applies in notes.items() if applies]


def _as_studied(row: RecordedRequest, settings: PolicySettings) -> RecordedRequest:
    """With no more replies than a live study asks for."""
    pool = pool_of([row])
    count = max(len(pool), 2, min(settings.samples.bounds(len(pool))[1], MOST_SAMPLES_OF_ONE_MODEL))
    small = _first(row.small, islice(cycle(pool), count))
    middle = _first(row.middle, {reply.model for reply in row.middle})
    return row.model_copy(
        update={"small": small, "middle": middle, "large": row.large[:1], "reflections": {}}
    )


def _first(replies: Sequence[RecordedReply], models: Iterable[str]) -> tuple[RecordedReply, ...]:
    wanted, kept = Counter(models), []
    for reply in replies:
        wanted[reply.model] -= 1
        kept += [reply] * (wanted[reply.model] >= 0)
    return tuple(kept)


def _said(reply: RecordedReply) -> str:
    sample = reply.sample()
    return prompts.with_calls(sample.text, sample.tool_calls)
