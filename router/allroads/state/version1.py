"""Records and sums that were stored in format 1, as they are read today."""

import dataclasses
import re
from collections import defaultdict

from allroads.policy.protocol import Action
from allroads.policy.reasons import WORDS, Why
from allroads.schema import Json
from allroads.state.records import DecisionRecord

_DEFAULTS = {field.name: field.default for field in dataclasses.fields(DecisionRecord)}


def is_version_1(record: Json) -> bool:
    return "status" not in record


def upgraded(record: Json) -> Json:
    """A decision with today's fields. One of format 1 had its `audit` apart, and its reason only in words."""
    audit = record.pop("audit", None)
    if not is_version_1(record):
        return _DEFAULTS | record
    record = _DEFAULTS | record | _reason_of(record["reason"])
    if audit:
        record |= {"audited": True, "agrees": audit["agrees"], "audit_cost_usd": audit["cost_usd"]}
    if record["shadow"]:
        record["shadow_cost_usd"] = record["cost_usd"]
    amounts = record["large_cost_usd"], record["cost_usd"], record["audit_cost_usd"]
    if record["action"] != Action.BYPASS and None not in amounts:
        record["saved_usd"] = amounts[0] - sum(amounts[1:])
    return record


def upgraded_sums(sums: defaultdict[str, float]) -> float:
    """Add what format 1 did not count, and give the chance of an audit, which it did not store."""
    sums["routed"] = sum(sums[f"action:{action}"] for action in Action if action != Action.BYPASS)
    sums["left_out"] = sums["routed"] - sums["priced"]
    sums["unpriced"] += sums["audits_unpriced"]
    return sums["audits"] / max(sums["routed"], 1)


def _reason_of(phrase: str) -> Json:
    for code, (template, _) in WORDS.items():
        pattern = re.escape(template).replace(r"\{\}", "(.+)")
        if match := re.fullmatch(f"(?:open-ended, )?{pattern}", phrase):
            value = match[1] if code == Why.RULE else next(map(float, match.groups()), None)
            return {"reason_code": code, "reason_value": value}
    return {}
