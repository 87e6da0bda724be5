"""Explains a recommendation in words. The longer sentences are in `templates/advice.txt`."""

import math
from itertools import takewhile

from allroads.offline.report.model import ApplicationReport, EvalReport, PolicyPrediction, ServingOption
from allroads.offline.report.page import AdvicePanel, OptionTable, counted, paragraphs, with_interval
from allroads.offline.report.recommendation import could_qualify, is_within
from allroads.policy.settings import ready_made_policies

_FIGURE_COLUMNS = ("Saving %", "Loss, points")
# Advice to record more requests gives no number above this, since nobody would record so many.
_MAX_REQUESTS_SUGGESTED = 50_000


class AdviceView:
    """The recommendation for all requests or for one application, with the facts that its wording needs."""

    def __init__(self, report: EvalReport, application: ApplicationReport | None = None) -> None:
        self._report, self._application = report, application
        self._advice = advice = (application or report).recommendation
        self._clear_savers = [
            o for o in advice.options if o.is_candidate and o.loss and o.saving and o.saving.low > 0
        ]
        self.least_loss = min(
            self._clear_savers, key=lambda each: (_loss(each), -_saving(each)), default=None
        )
        """Of the options that clearly save money, the one that loses least."""
        self.not_ruled_out = [
            self.name(each) for each in advice.options if could_qualify(each, advice.max_loss)
        ]
        self.doubts_grader = bool(report.grader and report.grader.warnings and advice.rests_on["grader"])
        """Whether the loss rests on a grader that could hide some of it."""
        is_sure_to_use = advice.verdict == "use" and not self.doubts_grader
        self.is_sure = is_sure_to_use or (advice.verdict == "keep" and not self.not_ruled_out)

    def panel(self) -> AdvicePanel:
        report, advice, application = self._report, self._advice, self._application
        reasons = paragraphs(
            "advice.txt",
            view=self,
            advice=advice,
            application=application,
            large=report.large_model,
            warnings=report.grader.warnings.values() if report.grader and self.doubts_grader else (),
            has_promises=bool(report.promises),
        )
        points = {label: text for label, _, text in (each.partition(": ") for each in reasons) if text}
        if application:
            title = f"Application {self._application_name()}"
        else:
            title = "Recommendation for all applications together" if report.tags else "Recommendation"
        headline = self._headline() + (", and keep checking." if advice.verdict == "try" else ".")
        return AdvicePanel(title, headline, points, self._option_table(), self.is_sure)

    def application_row(self) -> list[str]:
        """This application's row in the table of all applications."""
        name, choice = self._application_name(), self._advice.choice
        if not choice or self._advice.verdict == "too_few":
            return [name, "n/a", "n/a", self._headline()]
        verdict = f"{self._headline()} ({'sure' if self.is_sure else 'not sure yet'})"
        return [name, with_interval(choice.saving), with_interval(choice.loss), verdict]

    def name(self, option: ServingOption) -> str:
        if policy := self.policy(option):
            return policy.label
        is_clear = option.kind == "model" or option.name == "large"
        return f"{option.name} alone" if is_clear else f"{option.name} (large)"

    def policy(self, option: ServingOption) -> PolicyPrediction | None:
        """The full figures of an option that is a policy."""
        named = (each for each in self._report.policies if each.name == option.name)
        return next(named) if option.kind == "policy" else None

    @property
    def policy_in_words(self) -> str | None:
        """If the advice is to use a ready-made policy, what the comment at the top of its file says."""
        choice = self._advice.choice
        if not (choice and self.policy(choice) and (path := ready_made_policies().get(choice.name))):
            return None
        comment = takewhile(lambda line: line.startswith("#"), path.read_text(encoding="utf-8").splitlines())
        return f"`{choice.name}` comes with allroads. {' '.join(line.lstrip('# ') for line in comment)}"

    def turns_on_unknown(self, option: ServingOption) -> bool:
        """Whether an option is over the limit only if the replies that nothing settled were worse."""
        return bool(option.unknown) and is_within(self._advice.max_loss, option.worse - option.better)

    @property
    def cheaper_alternative(self) -> ServingOption | None:
        """The option that saves most, if that is more than the choice and its measured loss is allowed."""
        within = (each for each in self._clear_savers if is_within(self._advice.max_loss, _loss(each)))
        return max(filter(self._saves_more_than_choice, within), key=_saving, default=None)

    @property
    def requests_needed(self) -> int | None:
        """Roughly how many requests would narrow the interval of the choice's loss to within the limit."""
        advice = self._advice
        if not (advice.choice and (loss := advice.choice.loss)) or loss.value >= advice.max_loss:
            return None
        # An interval narrows with the square root of the number of requests.
        narrowing = (loss.high - loss.value) / (advice.max_loss - loss.value)
        needed = 100 * math.ceil(advice.graded * narrowing**2 / 100)
        return needed if needed <= _MAX_REQUESTS_SUGGESTED else None

    def _saves_more_than_choice(self, option: ServingOption) -> bool:
        return self._advice.choice is not None and _saving(option) > _saving(self._advice.choice)

    def _headline(self) -> str:
        name, large = self.name(self._advice.choice) if self._advice.choice else "", self._report.large_model
        return {
            "use": f"Use {name}",
            "try": f"Try {name}",
            "keep": "Keep the large model" if large == "large" else f"Keep the large model, {large}",
            "too_few": "Too few requests to tell",
            "no_prices": "No recommendation without prices",
        }[self._advice.verdict]

    def _application_name(self) -> str:
        assert self._application
        details = counted(self._application.requests)
        if self._advice.unlabelled:
            details += (
                ", no labels" if self._advice.unlabelled == self._advice.graded else ", some unlabelled"
            )
        return f"{self._application.tag or 'No tag'} ({details})"

    def _option_table(self) -> OptionTable:
        advice, options = self._advice, sorted(self._advice.options, key=_saving)
        rows = [
            [
                self.name(each),
                with_interval(each.saving) if each.saving else "unknown",
                with_interval(each.loss),
                self._verdict_text(each),
            ]
            for each in options
        ]
        note = (
            "Saving: of the large model's bill, with every call counted. Loss: points of quality out of 100 "
            "below the large model; under 0 is a gain. Brackets: the 95% range, for traffic like this."
        )
        if any(policy.replaced for policy in self._report.policies) and not self._application:
            note += " A stand-in ran with other settings than the policy's own: see the notes."
        chosen = options.index(advice.choice) if advice.choice and advice.verdict != "too_few" else None
        return OptionTable("Models and policies", ["Option", *_FIGURE_COLUMNS, "Verdict"], rows, note, chosen)

    def _verdict_text(self, option: ServingOption) -> str:
        advice, saving, loss = self._advice, option.saving, option.loss
        if option is advice.choice and advice.verdict != "keep":
            return "Best guess" if advice.verdict == "too_few" else "Recommended"
        if option.kind == "large":
            return "Recommended" if advice.verdict == "keep" else "The baseline"
        if not option.is_candidate:
            return "Not measured in full"
        if saving and saving.high < 0:
            return "Loses money"
        if loss and not is_within(advice.max_loss, loss.low):
            return "Loses too much"
        if not (saving and loss and advice.choice):
            return "Cannot tell"
        if not is_within(advice.max_loss, loss.value):
            return "Cannot tell" if self.turns_on_unknown(option) else "May lose too much"
        if saving.low <= 0:
            return "No clear saving"
        return "Saves more, less sure" if self._saves_more_than_choice(option) else "Saves no more"


def _saving(option: ServingOption) -> float:
    return option.saving.value if option.saving else 0


def _loss(option: ServingOption) -> float:
    return option.loss.value if option.loss else 0


def application_table(report: EvalReport, applications: list[AdviceView]) -> OptionTable:
    """The recommendation for each application, in one row each."""
    note = (
        "An application is a tag in the recording. To serve one in its own way, give it its own route. "
        "Each has its reasons and its comparison further down."
    )
    if report.recommendation.unlabelled:
        note += " With no labels, “loss” is on balance against the large model."
    if len(report.tags) > len(applications):
        note += f" These are the {len(applications)} largest of {len(report.tags):,}; --json has them all."
    columns = ["Application", *_FIGURE_COLUMNS, "Recommendation"]
    return OptionTable(
        "For each application", columns, [each.application_row() for each in applications], note
    )
