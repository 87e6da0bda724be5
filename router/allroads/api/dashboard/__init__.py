"""`/dashboard`: a static page (`page.py`, `static/`), and the JSON that it fetches (`data.py`).

To add a figure, follow the way that one gets from the store to the page:

1. `state/decision_log/tallies.py` adds each logged request to named counters.
2. `state/decision_log/summary.py` turns the counters into a field of `Totals` or `Summary`.
3. `overview` in `data.py` sends the whole summary, so it needs no change.
4. `static/figures.js` draws the headline and the tiles, `static/splits.js` the table by route, tag and
   policy, and `static/charts.js` the charts.

A single decision is described by `explanation.py` (in words) and `decision_view.py` (its replies and graph),
and drawn by `static/decision.js`.
"""

from fastapi import APIRouter

from allroads.api.dashboard import data, page

router = APIRouter(include_in_schema=False)
router.add_route("/dashboard", page.index)
router.add_route("/dashboard/static/{name:path}", page.asset)
router.include_router(data.router, prefix="/dashboard/data")

__all__ = ["router"]
