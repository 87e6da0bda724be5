import math

import pytest

from allroads.usage import Usage, checked_report, read_count, read_usage
from allroads.wire import dumps


@pytest.mark.parametrize("spell", [float, str, "{:.1f}".format])
def test_a_provider_may_spell_counts_as_floats_or_text_and_clients_get_integers(spell):
    def report(spell):
        counts = {"prompt_tokens": spell(1200), "completion_tokens": spell(30), "total_tokens": spell(1230)}
        return counts | {"prompt_tokens_details": {"cached_tokens": spell(64)}, "cost": 1.0}

    assert read_usage(report(spell)) == Usage(1200, 30, cached=64)
    assert dumps(checked_report(report(spell))) == dumps(report(int))


@pytest.mark.parametrize("value", [True, "true", None, "", "many", -1, 1.5, math.nan, "Infinity", 1e30, [7]])
def test_what_is_no_count_is_read_as_none(value):
    assert read_count(value) == 0
