"""Gives each answer a confidence from the reasoning that leads to it.

The steps of all samples are matched (matchers/) and merged (merging.py) into one graph (graph.py). A scorer
(scorers.py) then gives each answer its share. The default, PathWeight, favours answers that are reached
through steps which many samples take. Start with scorers.py.

fused/ is a scorer that also reads the vote and the wording. stepwise/ scores single steps, for reflection.
anonymous.py computes PathWeight without text, for learned policies.
"""
