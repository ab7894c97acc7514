from functools import partial

import pytest

from tests.support.received import attempted


@pytest.fixture
def send(harness):
    return partial(attempted, harness)
