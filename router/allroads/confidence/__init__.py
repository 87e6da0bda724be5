"""Turns the sampled replies to one request into answers, each with a confidence. Start at `assessor.py`.

Each folder builds on those before it:

- `text/` splits and parses text.
- `answers/` finds a reply's final answer.
- `compare/` decides which replies agree.
- `scoring/` weighs the answers by the reasoning that leads to them.
"""
