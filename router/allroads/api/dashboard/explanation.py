"""Why an action was taken, in plain words."""

import re

from allroads.policy.protocol import NO_ANSWER
from allroads.schema import Json

_RULES = {
    r"unanimous": "Samples that all agree need no second opinion.",
    r"confident": "That is clear of the route's thresholds.",
    r"below (\S+)": "That is below the route's threshold of {}.",
    r"lowest (\S+)": "That put it among the least confident {} of the route's recent requests.",
    r"next (\S+)": "That is too high to escalate, but within the next {} of the route's recent requests.",
    r"no sample has an answer": "That counts as no confidence at all.",
    r"every sample failed": "Every call to the small models failed.",
    r"no sample supports the reflection": "On review, the model changed to an answer that no sample gave.",
    r"open-ended": "The request is open-ended, so the policy's open_ended setting decided.",
    r"cut by the client's token limit": "The client's own token limit cut them short.",
    r"the budget is (.+)": "The policy wanted a second opinion, but the budget is {}.",
    r"the large model is worth its price": "The tuned policy judged the large model worth its price here.",
    r"reflection is worth its price": "The tuned policy judged a review worth its price here.",
    r"nothing more is worth its price": "The tuned policy judged no further call worth its price.",
    r"samples are not worth their price": "The tuned policy judged that samples were not worth their price.",
    r"the request names a model": "The request named a model, not a route.",
    r"bypass: (.+)": "The request matched the bypass rule “{}”.",
    r"the request has (.+)": "The request has {}, which a small model of this route cannot take.",
    r"the prompt is too long": "The prompt is too long for a small model of this route.",
    r"a signed tool loop stays with its model": "It continues a tool loop that one model has signed.",
}
_CONSENSUS = "open-ended, "
_WOULD = {
    "accept": "served the small model's reply",
    "reflect": "asked for a review",
    "escalate": "escalated",
}


def explain(decision: Json) -> str:
    return " ".join(filter(None, (_evidence(decision), _rule(decision["reason"]), _outcome(decision))))


def _evidence(decision: Json) -> str | None:
    drawn, confidence = decision["samples"], decision["confidence"]
    if not drawn or decision["reason"] == "every sample failed":
        return None
    if confidence is None:
        return "The one sample gave no short answer." if drawn == 1 else "No sample gave a short answer."
    # Rounded, 0.599 would be called "0.60, which is below 0.6".
    is_near = decision["reason"].endswith(f"below {round(confidence, 2):g}")
    score = f"for a confidence of {confidence:{'g' if is_near else '.2f'}}"
    if decision["reason"].startswith(_CONSENSUS):
        return f"The request is open-ended, so {drawn} whole replies were compared, {score}."
    if drawn == 1:
        return f"One sample was drawn, {score}."
    if (votes := decision["votes"][0]) == drawn:
        return f"{'Both' if drawn == 2 else f'All {drawn}'} samples gave the same answer, {score}."
    return f"{votes} of {drawn} samples gave the leading answer, {score}."


def _rule(reason: str) -> str:
    for pattern, sentence in _RULES.items():
        if match := re.fullmatch(pattern, reason.removeprefix(_CONSENSUS)):
            return sentence.format(*match.groups())
    return f"The policy's reason: {reason}."


def _outcome(decision: Json) -> str:
    action, model, degraded = decision["action"], f"“{decision['served_by']}”", decision["degraded"]
    if decision["shadow"]:
        return f"The policy would have {_WOULD[action]}; in shadow mode, {model} answered."
    if action == "escalate" and degraded:
        return f"The large model failed, so the best reply of {model} was served."
    if action == "accept" and decision["reason"] == NO_ANSWER.reason:
        return f"The route has no large model, so the reply of {model} was served."
    if action == "reflect" and degraded:
        return f"The review failed, so the first reply of {model} was served."
    return {
        "accept": f"So the reply of {model} was served.",
        "reflect": f"So {model} reviewed its reasoning, and its second reply was served.",
        "escalate": f"So the request went to {model}.",
        "bypass": f"It went straight to {model}.",
    }[action]
