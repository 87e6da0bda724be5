"""Estimates the calls and the cost of a run of `record`, and totals what it really paid."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

from allroads.config.routes import RouteSettings
from allroads.engine.request.parse import ChatRequest
from allroads.engine.sampling.prompts import tokens_added_by
from allroads.offline.recording.format import RecordingSetup
from allroads.offline.recording.pending import PendingRequest
from allroads.prices import Price, cost_of
from allroads.tables import Table
from allroads.usage import Usage

_USUAL_REPLY_TOKENS = 400
_INSTRUCTION_TOKENS = 80
GRADING_TOKENS = 200
"""The assumed length of a grader's instructions, and also of its reply."""
SELF_REPORT_TOKENS = 16
"""The limit on a reply in which a model states its own confidence."""


@dataclass(slots=True)
class CallTotals:
    """Calls and tokens, by model."""

    calls: Counter[str] = field(default_factory=Counter)
    prompt_tokens: Counter[str] = field(default_factory=Counter)
    completion_tokens: Counter[str] = field(default_factory=Counter)

    def add(self, model: str, prompt_tokens: int, completion_tokens: int, calls: int = 1) -> None:
        self.calls[model] += calls
        self.prompt_tokens[model] += calls * prompt_tokens
        self.completion_tokens[model] += calls * completion_tokens

    def _cost(self, model: str, price: Price | None) -> float | None:
        return (
            cost_of(Usage(self.prompt_tokens[model], self.completion_tokens[model]), price) if price else None
        )

    def table(self, title: str, prices: Mapping[str, Price | None], note: str = "") -> Table:
        """The totals with their cost, by model."""
        costs = {model: self._cost(model, prices[model]) for model in +self.calls}
        counters = self.calls, self.prompt_tokens, self.completion_tokens
        rows = [
            [model, *(f"{c[model]:,}" for c in counters), _format_cost(cost)] for model, cost in costs.items()
        ]
        unknown = [model for model, cost in costs.items() if cost is None]
        total = None if unknown else sum(filter(None, costs.values()))
        rows.append(["Total", *(f"{counter.total():,}" for counter in counters), _format_cost(total)])
        if unknown:
            note += f" No price is known for {', '.join(unknown)}: set `price` in the config."
        return Table(title, ["Model", "Calls", "Prompt tokens", "Reply tokens", "Cost"], rows, note.strip())


def _format_cost(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "under $0.01" if 0 < cost < 0.01 else f"${cost:,.2f}"


def estimate_table(
    entries: Sequence[PendingRequest],
    route: RouteSettings,
    setup: RecordingSetup,
    prices: Mapping[str, Price | None],
) -> Table:
    """The calls, tokens and cost that recording these requests is expected to take."""
    totals = CallTotals()
    for entry in entries:
        _add_calls(totals, entry, route, setup)
    reused = sum(entry.large is not None for entry in entries)
    usual = min(setup.max_tokens or _USUAL_REPLY_TOKENS, _USUAL_REPLY_TOKENS)
    notes = {
        f"Logged replies of {route.escalate_to[0]} that are reused, not bought again: {reused:,}.": reused,
        f"This assumes replies of {usual} tokens, where no logged reply or limit says otherwise. "
        "Models that think first write many more.": True,
        "Self-reports are counted as if all samples disagreed.": setup.self_reports,
        "The grader's calls are an upper bound: it is asked only where replies differ.": setup.grader,
    }
    note = " ".join(text for text, applies in notes.items() if applies)
    return totals.table(f"Estimate for {len(entries):,} requests", prices, note)


def _add_calls(
    totals: CallTotals, entry: PendingRequest, route: RouteSettings, setup: RecordingSetup
) -> None:
    """Adds the calls that recording one request will make."""
    request, logged = ChatRequest(entry.request), entry.large or {}
    prompt = logged.get("prompt_tokens") or request.prompt_tokens
    expected = logged.get("completion_tokens") or _USUAL_REPLY_TOKENS
    reply = min(expected, setup.max_tokens or expected, request.token_limit or expected)
    second_prompt = prompt + reply + _INSTRUCTION_TOKENS
    for model in islice(cycle(route.sample), setup.samples):
        totals.add(model, prompt + tokens_added_by(setup.prompt), reply)
        totals.add(model, second_prompt, SELF_REPORT_TOKENS, len(setup.self_reports))
    totals.add(route.sample[0], second_prompt, reply, len(setup.reflect))
    for model in setup.ladder:
        totals.add(model, prompt, reply)
        totals.add(model, second_prompt, SELF_REPORT_TOKENS, setup.self_reports.count("p_true"))
    if not logged:
        totals.add(route.escalate_to[0], prompt, reply)
    if setup.grader:
        cheap_replies = setup.samples + len(setup.ladder) + len(setup.reflect)
        totals.add(setup.grader, prompt + 2 * reply + GRADING_TOKENS, GRADING_TOKENS, cheap_replies)
