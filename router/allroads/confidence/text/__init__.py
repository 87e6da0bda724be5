"""The text layer: all low-level reading of a reply, with no knowledge of the request or of other replies.

Answer finding, the comparers and the step matchers share it. From large units to small:

- `wrapping.py` removes thinking tags and the like, and `markup.py` removes Markdown and LaTeX.
- `steps.py`, `sentences.py` and `words.py` split text. `lexicon.py` holds the word lists.
- `numbers.py`, `quantities.py`, `dates.py` and `formulas.py` parse values.
"""
