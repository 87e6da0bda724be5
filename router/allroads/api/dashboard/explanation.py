"""A policy in the page's terms: its thresholds, and why it took an action, in plain words."""

from allroads.confidence.samples import CheckStatus
from allroads.policy.protocol import Action, Window
from allroads.policy.reasons import Reason, ReasonCode
from allroads.policy.settings import PolicySettings
from allroads.policy.thresholds import cut_off, rank
from allroads.schema import Json
from allroads.state import RequestStatus
from allroads.state.decision_log.records import is_cheap


def thresholds(policy: PolicySettings, window: Window) -> list[Json]:
    """The confidences at which the policy's action changes. A `lowest_percent` one moves with traffic."""
    found: list[Json] = []
    taken = 0.0
    for action, rule in (("escalate", policy.escalate), ("reflect", policy.reflect)):
        if rule and rule.below:
            taken = rank(window, rule.below, place_among_equals=0)
            found.append({"action": action, "at": rule.below, "percent": None})
        elif rule and rule.lowest_percent:
            taken += rule.lowest_percent / 100
            found.append({"action": action, "at": cut_off(window, taken), "percent": rule.lowest_percent})
    return found


_WOULD_HAVE = {
    Action.ACCEPT: "served the small model's reply",
    Action.REFLECT: "asked for a review",
    Action.ESCALATE: "escalated",
}
_CHECK_FINDINGS = {
    True: "The spot check found the cheap reply worse, and the promise was charged for it.",
    False: "The spot check found the cheap reply no worse.",
    None: "The spot check is not settled, and so far counts as worse.",
}


def explain(decision: Json) -> str:
    """A few sentences on what the samples showed, what the policy did and what was served."""
    reason = None
    if code := decision["reason_code"]:
        reason = Reason(ReasonCode(code), decision["reason_value"])
    parts = (
        (_describe_evidence(decision, reason), reason.sentence, _describe_cut_off(decision, reason))
        if reason
        else ()
    )
    ending = (
        _describe_outcome(decision) if decision["status"] == RequestStatus.OK else _describe_failure(decision)
    )
    return " ".join(
        filter(None, (*parts, ending, _describe_degradation(decision), _describe_promise_check(decision)))
    )


def _describe_cut_off(decision: Json, reason: Reason) -> str | None:
    if reason.code in (ReasonCode.LOWEST, ReasonCode.NEXT) and (at := decision.get("cut_off")) is not None:
        return f"The cut-off was then {at:.2f}."
    return None


def _describe_degradation(decision: Json) -> str | None:
    """Why the reply was degraded, unless another sentence says so."""
    budget_reasons = ReasonCode.BUDGET_SPENT, ReasonCode.BUDGET_NEARLY_SPENT
    is_explained = _fell_back(decision) or decision["reason_code"] in budget_reasons
    if decision["degraded"] and decision["status"] == RequestStatus.OK and not is_explained:
        if CheckStatus.FAILED in (decision.get("checks") or {}).values():
            return "It is degraded, because the reply that was served failed a check."
        return (
            "It is degraded: a fault, the clock or a budget kept the policy from part of what it wanted, "
            "or the reply was unfit for its request."
        )
    return None


def _describe_promise_check(decision: Json) -> str | None:
    """What a promise did with a cheap reply that the policy had accepted."""
    if (chance := decision.get("chance_up")) is None:
        return None
    if decision["reason_code"] not in (ReasonCode.PROMISE_CHECK, ReasonCode.LARGE_FAILED_CHECK):
        return f"The promise gave it a {chance:.0%} chance of a spot check, and it was not chosen."
    if chance == 1:
        return "It was certain to be escalated, so the promise made no spot check."
    finding = _CHECK_FINDINGS[decision["cheap_was_worse"]]
    return f"Its chance of a spot check was {chance:.0%}. {finding}"


def _describe_evidence(decision: Json, reason: Reason) -> str | None:
    drawn, confidence = decision["samples"], decision["confidence"]
    if (rungs := decision["rungs"]) and confidence is not None:
        replies = f"{decision['votes'][0]} of {drawn + rungs} replies ({rungs} from the ladder)"
        return f"{replies} gave the leading answer, for a confidence of {confidence:.2f}."
    if not drawn or reason.code in (ReasonCode.SAMPLES_FAILED, ReasonCode.BUDGET_SPENT):
        return None
    if confidence is None:
        is_unchecked = reason.code in (
            ReasonCode.OPEN_ENDED,
            ReasonCode.COPIES,
            ReasonCode.FIRST_TOKEN_DUE,
            ReasonCode.RELEASED_EARLY,
        )
        if is_unchecked:
            return None
        return "The one sample gave no answer." if drawn == 1 else "No sample gave an answer."
    # Near the threshold, show more digits. Otherwise 0.599 would be called "0.60, which is below 0.6".
    is_near = reason.code == ReasonCode.BELOW and reason.value == round(confidence, 2)
    score = f"for a confidence of {confidence:{'g' if is_near else '.2f'}}"
    if drawn == 1:
        return f"One sample was drawn, {score}."
    if (votes := decision["votes"][0]) == drawn:
        return f"{'Both' if drawn == 2 else f'All {drawn}'} samples gave the same answer, {score}."
    field = f"The samples first differed in “{decision['differs_in']}”. " if decision["differs_in"] else ""
    return f"{field}{votes} of {drawn} samples gave the leading answer, {score}."


def _describe_failure(decision: Json) -> str:
    if decision["status"] == RequestStatus.CANCELLED:
        return "The client hung up before it had the whole reply."
    is_refused = decision["status"] == RequestStatus.REFUSED
    what = "The proxy refused the request" if is_refused else "The request failed"
    message = decision["text"] and decision["text"]["error"]
    return f"{what} ({decision['error']})" + (f": {message}" if message else ".")


def _fell_back(decision: Json) -> bool:
    """Whether a sample was served because the escalation or the reflection failed."""
    if decision["action"] == Action.ESCALATE:
        return is_cheap(decision) and decision["reason_code"] != ReasonCode.LARGE_FAILED_CHECK
    text = decision["text"] or {}
    has_second_reply = text.get("reflection") and text["best"] is None
    return bool(decision["action"] == Action.REFLECT and decision["degraded"] and not has_second_reply)


def _describe_outcome(decision: Json) -> str:
    action, model = decision["action"], f"“{decision['served_by']}”"
    if decision["shadow"] and action != Action.BYPASS:
        return f"The policy would have {_WOULD_HAVE[action]}; in shadow mode, {model} answered."
    if action == Action.ESCALATE and _fell_back(decision):
        return f"The large model failed, so the best reply of {model} was served."
    if decision["reason_code"] == ReasonCode.LARGE_FAILED_CHECK:
        return f"So the reply of {model} was served."
    if action == Action.ACCEPT and decision["reason_code"] in (ReasonCode.NO_ANSWER, ReasonCode.CHECK_FAILED):
        return f"The route has no large model, so the reply of {model} was served."
    if action == Action.REFLECT and _fell_back(decision):
        return f"The review failed, so the first reply of {model} was served."
    return {
        Action.ACCEPT: f"So the reply of {model} was served.",
        Action.REFLECT: f"So {model} reviewed its reasoning, and its second reply was served.",
        Action.ESCALATE: f"So the request went to {model}.",
        Action.BYPASS: f"It went straight to {model}.",
    }[action]
