"""Compares free text by what it claims: its numbers, names, negations and other words.

`terms.py` reads a text into `Claims`, and `agreement.py` decides whether two of those say the same.
`contradiction.py` is a weaker and cheaper test for text that may differ, such as the working before an
answer: it only looks for statements that cannot both be true.
"""
