"""`allroads tune`: fits a policy to a recording, with the machinery in `allroads.fitting`.

Start at `tune`. It turns requests into `cases`, cross-validates with `holdout`, and gives what `report` and
`policy_file` write. The `promise_` modules simulate a promise on the same cases, for `eval --promise`.
"""
