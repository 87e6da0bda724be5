import pytest

from allroads.fitting import dataset
from allroads.offline.tuning import holdout


@pytest.fixture(scope="module")
def fewer_repeats():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataset, "_TARGET_ROWS", 200)
        patch.setattr(holdout, "_MIN_REQUESTS", 80)
        yield
