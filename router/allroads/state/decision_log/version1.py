"""Brings stored decisions and tallies up to date as they are read, above all those of format 1."""

import dataclasses
import re
from collections import defaultdict

from allroads.policy.protocol import Action
from allroads.policy.reasons import REASON_TEXTS, ReasonCode
from allroads.schema import Json
from allroads.state.database import Database
from allroads.state.decision_log.agreement import overturning_feedback
from allroads.state.decision_log.records import DecisionRecord

_DEFAULTS = {field.name: field.default for field in dataclasses.fields(DecisionRecord)}


def _is_version_1(record: Json) -> bool:
    return "status" not in record


def with_audit(database: Database, record: Json) -> Json:
    """Read a format 1 decision again with its audit, which that format stored separately."""
    return (_is_version_1(record) and database.decision(record["id"])) or record


def upgraded(record: Json) -> Json:
    """A decision with today's fields, and with `worse` as its feedback leaves it."""
    audit = record.pop("audit", None)
    record = _from_version_1(record, audit) if _is_version_1(record) else _DEFAULTS | record
    if record["worse"] is None and record["agrees"] is not None:
        record["worse"] = not record["agrees"]
    correct = (record.get("feedback") or {}).get("correct")
    if correct is not None and correct == overturning_feedback(
        record["agrees"], record["worse"], record["shadow"]
    ):
        record["worse"] = not record["worse"]
    return record


def _from_version_1(record: Json, audit: Json | None) -> Json:
    """Fill in the audit's fields, the reason code and the saving, none of which format 1 had."""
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
    for code, (template, _) in REASON_TEXTS.items():
        pattern = re.escape(template).replace(r"\{\}", "(.+)")
        if match := re.fullmatch(f"(?:open-ended, )?{pattern}", phrase):
            value = match[1] if code == ReasonCode.RULE else next(map(float, match.groups()), None)
            return {"reason_code": code, "reason_value": value}
    return {}
