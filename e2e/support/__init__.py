"""The clusters that the tests run on, and a user's handles on them."""

import pytest

pytest.register_assert_rewrite("e2e.support.benchmarks", "e2e.support.spaces", "tests.support.kstatus")
