"""Adapting a request to the quirks of the provider that gets it.

A quirk is a way in which a provider departs from OpenAI's API. Quirks are either known or learned:

- `known_quirks.py` has the table of providers, which is applied before a call is sent.
  **To add a provider's quirk, add a row to that table.**
- `learned_quirks.py` handles the rest. When a provider refuses a call, it tries the changes listed in
  `fixes.py`, and remembers those that worked.

Both use the rewrites of a conversation in `messages.py`. `constraints.py` lists the fields that neither may
drop.
"""
