"""A recommendation in plain words, for the person who pays."""

import math
from collections.abc import Iterator

from allroads.offline.evaluation.recommendation import is_open, keeps
from allroads.offline.report.model import Advice, Option, Prediction, Report, Tag
from allroads.offline.report.parts import OptionTable, Recommendation
from allroads.offline.report.text import cell, label
from allroads.offline.statistics import Estimate
from allroads.prices import dollars

_FIGURES = ("Saving %", "Loss, points")
_MOST_APPLICATIONS = 20
_CHECK_IT = ", and keep checking"
# An estimate of more requests than this is no help to anyone.
_MOST_TO_RECORD = 50_000


def _points(share: float) -> str:
    number = f"{100 * share:z.1f}".removesuffix(".0")
    return f"{number} point{'s' * (number != '1')}"


def _count(number: int, what: str = "request") -> str:
    return f"{number:,} {what}{'s' * (number != 1)}"


def _percent(share: float) -> str:
    """Never rounded up to all of it."""
    return f"{share:.1%}" if 0.99 < share < 1 else f"{share:z.0%}"


class AdviceText:
    def __init__(self, report: Report, tag: Tag | None = None) -> None:
        self._report, self._tag = report, tag
        self._advice: Advice = tag.recommendation if tag else report.recommendation
        self._graded = sum(self._advice.rests_on.values())
        self._limit = _points(self._advice.max_loss)

    def recommendation(self) -> Recommendation:
        advice = self._advice
        chosen = advice.choice if advice.verdict != "too_few" else None
        options = sorted(advice.options, key=lambda each: each.saving.value if each.saving else 0)
        rows = [[self._name(o), self._saving_cell(o), cell(o.loss), self._remark(o)] for o in options]
        note = (
            "Saving: of the large model's bill, with every call counted. Loss: points of quality out of 100 "
            "below the large model; under 0 is a gain. Brackets: the 95% range, for traffic like this."
        )
        if any(policy.replaced for policy in self._report.policies) and not self._tag:
            note += " A stand-in ran with other settings than the policy's own: see the notes."
        columns, place = ["Option", *_FIGURES, "Verdict"], options.index(chosen) if chosen else None
        points = {name: " ".join(sentences) for name, sentences in self._points()}
        return Recommendation(
            self._title,
            self.headline(),
            {name: text for name, text in points.items() if text},
            OptionTable("Models and policies", columns, rows, note, place),
            self._is_sure,
        )

    @property
    def _title(self) -> str:
        if self._tag:
            return f"Application {self._application}"
        return "Recommendation" + " for all applications together" * bool(self._report.tags)

    @property
    def _application(self) -> str:
        assert self._tag
        labels = ", no labels" if self._unlabelled == self._graded else ", some unlabelled"
        return f"{self._tag.tag or 'No tag'} ({_count(self._tag.requests)}{labels * bool(self._unlabelled)})"

    def headline(self) -> str:
        advice = self._advice
        name, large = self._name(advice.choice) if advice.choice else "", self._report.large_model
        return {
            "use": f"Use {name}.",
            "try": f"Try {name}{_CHECK_IT}.",
            "keep": "Keep the large model." if large == "large" else f"Keep the large model, {large}.",
            "too_few": "Too few requests to tell.",
            "no_prices": "No recommendation without prices.",
        }[advice.verdict]

    def row(self) -> list[str]:
        """In the table of applications."""
        choice, what = self._advice.choice, self.headline().removesuffix(".").removesuffix(_CHECK_IT)
        if not choice or self._advice.verdict == "too_few":
            return [self._application, "n/a", "n/a", what]
        sure = "sure" if self._is_sure else "not sure yet"
        return [self._application, cell(choice.saving), cell(choice.loss), f"{what} ({sure})"]

    def _name(self, option: Option) -> str:
        if policy := self._policy(option):
            return label(policy)
        is_plain = option.kind == "model" or option.name == "large"
        return f"{option.name} alone" if is_plain else f"{option.name} (large)"

    def _policy(self, option: Option) -> Prediction | None:
        named = (each for each in self._report.policies if each.name == option.name)
        return next(named) if option.kind == "policy" else None

    def _saving_cell(self, option: Option) -> str:
        return cell(option.saving) if option.saving else "unknown"

    def _remark(self, option: Option) -> str:
        advice, saving, loss = self._advice, option.saving, option.loss
        if option is advice.choice and advice.verdict != "keep":
            return "Best guess" if advice.verdict == "too_few" else "Recommended"
        if option.kind == "large":
            return "Recommended" if advice.verdict == "keep" else "The yardstick"
        if not option.is_candidate:
            return "Not measured in full"
        if saving and saving.high < 0:
            return "Loses money"
        if loss and not keeps(advice.max_loss, loss.low):
            return "Loses too much"
        if not (saving and loss and advice.choice):
            return "Cannot tell"
        if not keeps(advice.max_loss, loss.value):
            return "May lose too much"
        if saving.low <= 0:
            return "No clear saving"
        return "Saves more, less sure" if self._is_bolder(option) else "Saves less"

    @property
    def _paying(self) -> list[tuple[Option, Estimate, Estimate]]:
        """The candidates that clearly save, with their saving and loss."""
        return [
            (each, each.saving, each.loss)
            for each in self._advice.options
            if each.is_candidate and each.saving and each.loss and each.saving.low > 0
        ]

    def _is_bolder(self, option: Option) -> bool:
        choice = self._advice.choice
        return bool(choice and choice.saving and option.saving and option.saving.value > choice.saving.value)

    @property
    def _open(self) -> list[Option]:
        return [each for each in self._advice.options if is_open(each, self._advice.max_loss)]

    @property
    def _is_sure(self) -> bool:
        return self._advice.verdict == "use" or (self._advice.verdict == "keep" and not self._open)

    @property
    def _unlabelled(self) -> int:
        return self._advice.rests_on["grader"] + self._advice.rests_on["agreement"]

    def _points(self) -> Iterator[tuple[str, Iterator[str]]]:
        advice, choice = self._advice, self._advice.choice
        if choice is None:
            yield "Why", self._why_none()
        elif advice.verdict == "keep":
            yield "Why", self._why_keep()
        elif advice.verdict == "too_few":
            yield "Best guess", iter([f"{self._offer(choice)}."])
        else:
            yield "Saving", self._saving(choice)
            yield "Loss", self._loss(choice)
        yield "No labels", self._without_labels()
        if self._report.promises and not self._tag:
            yield "A promise", iter(["It is not among these options, and has its own figures below."])
        if choice:
            yield "How sure", self._sureness(choice)
            yield "Also", self._conditions(choice)
            yield "The rule", self._rule()

    def _offer(self, option: Option) -> str:
        assert option.saving and option.loss
        change = f"{'gains' if option.loss.value < 0 else 'loses'} {_points(abs(option.loss.value))}"
        return f"{self._name(option)} saves {_percent(option.saving.value)} and {change}"

    def _why_none(self) -> Iterator[str]:
        if self._advice.verdict == "no_prices":
            yield "Costs are unknown, so only the losses can be compared. Give --config or --price-ratio."
        else:
            yield (
                f"Quality is known for {_count(self._graded)}, and a choice usually takes several hundred. "
                "Keep the large model until you have recorded more."
            )

    def _why_keep(self) -> Iterator[str]:
        if not self._paying:
            yield "Nothing that was measured in full clearly costs less."
            return
        nearest = min(self._paying, key=lambda each: (each[2].value, -each[1].value))[0]
        yield f"Every model and policy that clearly costs less lost more than {self._limit}."
        yield f"The nearest: {self._offer(nearest)}."
        yield "`allroads tune` may find a better policy for these requests."

    def _saving(self, choice: Option) -> Iterator[str]:
        assert choice.saving
        share = f"It saves {_percent(choice.saving.value)} of what {self._report.large_model} alone costs"
        if before := self._advice.large_usd_per_1000:
            share += f": {dollars(before * choice.saving.value)} of {dollars(before)} per 1,000 requests"
        yield f"{share}."
        if choice.kind == "model":
            yield "That needs no proxy."

    def _loss(self, choice: Option) -> Iterator[str]:
        assert choice.loss
        lost, large = choice.loss.value, self._report.large_model
        size, rests_on = f"{100 * abs(lost):.1f}", self._advice.rests_on
        if self._unlabelled == self._graded:
            yield f"{size} of every 100 replies differ from those of {large}"
            yield "and were not cleared by a grader." if rests_on["grader"] else "in what they say."
            return
        if lost <= 0:
            yield "None was measured."
        if size == "0.0":
            yield f"On balance it does as well as {large}."
        elif rests_on["gold"] == self._graded:
            yield f"It gets {size} {'fewer' if lost > 0 else 'more'} in 100 requests right than {large}."
        else:
            yield f"Out of 100 points, it scores {size} {'fewer' if lost > 0 else 'more'} than {large}."
        if choice.better:
            yield f"It is worse on {choice.worse:.1%} of the requests, and better on {choice.better:.1%}."

    def _without_labels(self) -> Iterator[str]:
        if count := self._unlabelled:
            which = "these requests" if count == self._graded else f"{count:,} of these requests"
            cleared = ", unless a grader cleared it" * bool(self._advice.rests_on["grader"])
            yield (
                f"For {which}, “loss” is difference from the large model. A reply that differs counts as "
                f"lost{cleared}, though it may be as good or better."
            )

    def _sureness(self, choice: Option) -> Iterator[str]:
        advice, basis = self._advice, f"On {_count(self._graded)}"
        assert choice.saving and choice.loss
        if advice.verdict == "keep":
            names = " or ".join(map(self._name, self._open))
            yield (
                f"Not sure yet. {basis}, {names} could still prove to save within the limit."
                if names
                else f"Sure, at 95%. {basis}, nothing that was measured in full saves within the limit."
            )
            return
        saving, most = f"{_percent(choice.saving.low)} to {_percent(choice.saving.high)}", choice.loss.high
        if advice.verdict == "use":
            loss = f"the loss at most {_points(most)}" if most > 0 else "there is no loss"
            yield f"Sure, at 95%. {basis}, the saving is {saving} and {loss}."
        else:
            yield f"Not sure yet. {basis}, the saving is {saving}, but the loss could be {_points(most)}."
            if (room := advice.max_loss - choice.loss.value) > 0:
                needed = 100 * math.ceil(self._graded * ((most - choice.loss.value) / room) ** 2 / 100)
                if needed <= _MOST_TO_RECORD:
                    yield f"If its figures hold, about {needed:,} requests would settle it."

    def _conditions(self, choice: Option) -> Iterator[str]:
        limit = self._advice.max_loss
        if bolder := [o for o, _, loss in self._paying if self._is_bolder(o) and keeps(limit, loss.value)]:
            boldest = max(bolder, key=lambda each: each.saving.value if each.saving else 0)
            yield f"{self._offer(boldest)}, but that loss is less sure."
        if not (policy := self._policy(choice)):
            return
        if policy.replaced:
            keys = " and ".join(f"{each.key} {each.replayed}" for each in policy.replaced)
            yield f"These figures are for {policy.name} with {keys}, as the replies were recorded."
        if policy.is_tuned:
            yield "If it was tuned on these requests, its figures are too good, and no range allows for that."
        if policy.ranks and self._tag:
            yield "It ranked these requests among all applications'. On their own route it would differ."
        if policy.unchecked >= 0.005:
            yield f"It serves {policy.unchecked:.0%} of all requests with no check."

    def _rule(self) -> Iterator[str]:
        advice = self._advice
        assert advice.held_out
        if not self._tag:
            yield f"The cheapest that loses at most {self._limit} (--max-loss), a sure one first."
        if advice.verdict != "keep":
            saved, lost = advice.held_out.saving, advice.held_out.loss
            yield "The best of several looks better than it is, so the ranges are widened."
            yield (
                f"Choosing on half of the requests {'saved' if saved >= 0 else 'cost an extra'} "
                f"{_percent(abs(saved))} and {'gained' if lost < 0 else 'lost'} {_points(abs(lost))} "
                "on the other half."
            )


def applications(report: Report) -> list[AdviceText]:
    return [AdviceText(report, tag) for tag in report.tags[:_MOST_APPLICATIONS]]


def application_table(report: Report) -> OptionTable:
    note = (
        "An application is a tag in the recording. To serve one in its own way, give it its own route. "
        "Each has its reasons and its comparison further down."
    )
    if report.recommendation.rests_on["grader"] or report.recommendation.rests_on["agreement"]:
        note += " With no labels, “loss” is difference from the large model."
    if len(report.tags) > _MOST_APPLICATIONS:
        note += f" These are the {_MOST_APPLICATIONS} largest of {len(report.tags):,}; --json has them all."
    columns = ["Application", *_FIGURES, "Recommendation"]
    return OptionTable("For each application", columns, [each.row() for each in applications(report)], note)
