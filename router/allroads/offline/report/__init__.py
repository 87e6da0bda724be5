"""The report behind `eval` and `tune`. Start at `model`, which holds its figures.

`measure` computes the figures, `notes` says how far to trust them, and `recommendation` chooses between the
options. `eval_page` and `advice` turn them into the parts of a `page`, which is printed in a terminal or
written as HTML. The longer wording is in `templates/`.
"""
