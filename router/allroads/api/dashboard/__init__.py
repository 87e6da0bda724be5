"""`/dashboard`: a static page (`static/`), and the routes that serve it and its JSON (`endpoints.py`).

To add a figure, follow the way that one gets from the store to the page:

1. `state/decision_log/tallies.py` adds each logged request to named counters.
2. `state/decision_log/summary.py` turns the counters into a field of `Totals` or `Summary`.
3. `overview` in `endpoints.py` sends the whole summary, so it needs no change.
4. `static/figures.js` draws the headline and the tiles, `static/splits.js` the table by route, tag and
   policy, and `static/charts.js` the charts.

A single decision is described by `explanation.py` (in words) and `decision_view.py` (its replies and graph),
and drawn by `static/decision.js`.
"""
