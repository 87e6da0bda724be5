"""The decision log: a record of each request, and all that is worked out from those records.

Start at `records`. They are added up in `tallies`, from which `summary` makes the dashboard's figures.
`search` and `exports` read the records themselves, and `retention` deletes them.
"""
