"""Pairs of replies that were written to beat the comparers, and that they now get right.

The pairs are model-written and model-labelled. The rules were developed on them, so they measure nothing.
"""

import json
from pathlib import Path

import pytest

import allroads

PAIRS = [*map(json.loads, Path(__file__).with_name("pairs.jsonl").read_text(encoding="utf-8").splitlines())]


@pytest.mark.parametrize("same", [True, False])
def test_a_pair_is_unanimous_only_if_it_says_the_same(same):
    def is_unanimous(pair):
        return allroads.score(request=pair["request"], samples=[pair["a"], pair["b"]] * 2)["confidence"] == 1

    wrong = [line for line, pair in enumerate(PAIRS, 1) if pair["same"] == same != is_unanimous(pair)]
    assert not wrong
