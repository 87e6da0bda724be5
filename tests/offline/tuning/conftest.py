import pytest

from allroads.fitting import dataset
from allroads.offline.tuning import tune


@pytest.fixture(scope="module")
def fewer_repeats():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataset, "_TARGET_ROWS", 200)
        patch.setattr(tune, "_MIN_REQUESTS_SERVED", 80)
        yield
