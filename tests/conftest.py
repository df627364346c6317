import os

import pytest
from hypothesis import settings

from tests.support import needs

os.environ.update(needs.QUIET_ENVIRONMENT)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    return needs.data_folder()
