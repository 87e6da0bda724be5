"""A check as a function: an invoice's lines must add up to its total.

In a config in this folder: `checks: [{function: "json_total:check"}]`
"""

import json


def check(given):
    try:
        invoice = json.loads(given["reply"]["content"])
        total, added = invoice["total"], sum(line["amount"] for line in invoice["lines"])
    except (ValueError, KeyError, TypeError):
        return {"passed": None}  # Not an invoice, so this check has nothing to say.
    if round(added, 2) != total:
        return {"passed": False, "feedback": f"The lines add up to {added:g}, but the total is {total}."}
    return {"passed": True}
