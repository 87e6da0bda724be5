import pytest

from allroads.fitting import dataset


@pytest.fixture(scope="module", autouse=True)
def one_row_for_each_case():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataset, "_TARGET_ROWS", 1)
        yield
