"""Runs a policy on recorded replies in place of live models.

- `engine` sends requests through the real engine, with recorded replies as its models. `eval` uses it.
- `cases` runs only the policy's sampling loop, on requests that were read and graded beforehand. That is much
  quicker, and serves `tune`'s cross-validation and the simulation of a promise.
- `adaptation` replaces the settings of a policy that the recording cannot serve.
- `live_judge` makes the one kind of call that no recording holds.

While it searches for a policy, `tune` uses an approximation on arrays: see `allroads.fitting.simulate`.
"""
