"""The learned policy that `allroads tune` writes, and that a promise fits for itself.

After each wave, regressions estimate the chance that the best answer so far is right, the chance that the
large model or a reflection would be, and what further waves would change (forecasts.py). Each action's value
is its chance of a right answer minus its cost times a cost weight, and the policy takes the best. To hold a
target on live traffic, the cost weight is adjusted as requests come (pacing.py).

Policy files call the cost weight `price`. Costs are in units of a typical call to the large model. Start with
policy.py.
"""
