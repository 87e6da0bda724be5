"""`allroads tune`: fits a policy to a recording, with the machinery in `allroads.fitting`.

Start at `tune`. It turns requests into `cases`, fits and cross-validates a policy, and gives what `report`
writes. The `promise_` modules simulate a promise on the same cases, for `eval --promise`.
"""
