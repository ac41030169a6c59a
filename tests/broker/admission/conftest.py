import pytest

from tests.support.desk import Desk


@pytest.fixture
def desk(new_fleet):
    return Desk(new_fleet(module=None))
