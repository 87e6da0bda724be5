"""What a run of `record` will ask, and roughly what that will cost."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

from allroads.config.routes import RouteSettings
from allroads.prices import Price, cost_of
from allroads.recording.format import Setup
from allroads.recording.questions import QuestionEntry
from allroads.recording.self_report import REPLY_TOKENS
from allroads.tables import Table
from allroads.usage import Usage
from allroads.wire import estimate_tokens

_USUAL_REPLY_TOKENS = 400
_INSTRUCTION_TOKENS = 80


@dataclass(slots=True)
class Bill:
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
        costs = {model: self._cost(model, prices[model]) for model in +self.calls}
        counters = self.calls, self.prompt_tokens, self.completion_tokens
        rows = [
            [model, *(f"{c[model]:,}" for c in counters), _dollars(cost)] for model, cost in costs.items()
        ]
        unknown = [model for model, cost in costs.items() if cost is None]
        total = None if unknown else sum(filter(None, costs.values()))
        rows.append(["Total", *(f"{counter.total():,}" for counter in counters), _dollars(total)])
        if unknown:
            note += f" No price is known for {', '.join(unknown)}: set `price` in the config."
        return Table(title, ["Model", "Calls", "Prompt tokens", "Reply tokens", "Cost"], rows, note.strip())


def _dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "under $0.01" if 0 < cost < 0.01 else f"${cost:,.2f}"


def estimate_table(
    questions: Sequence[QuestionEntry], route: RouteSettings, setup: Setup, prices: Mapping[str, Price | None]
) -> Table:
    bill, reply = Bill(), min(setup.max_tokens or _USUAL_REPLY_TOKENS, _USUAL_REPLY_TOKENS)
    for question in questions:
        prompt = estimate_tokens(question.text)
        second_prompt = prompt + reply + _INSTRUCTION_TOKENS
        for model in islice(cycle(route.sample), setup.samples):
            bill.add(model, prompt + _INSTRUCTION_TOKENS * (setup.prompt != "as_is"), reply)
            bill.add(model, second_prompt, REPLY_TOKENS, len(setup.self_reports))
        bill.add(route.sample[0], second_prompt, reply, len(setup.reflect))
        bill.add(route.escalate_to[0], prompt, reply)
    note = f"This assumes replies of {reply} tokens. Models that think first write many more."
    if setup.self_reports:
        note += " Self-reports are counted as if all samples disagreed."
    return bill.table(f"Estimate for {len(questions):,} questions", prices, note)
