"""Which rows of two results are the same row."""

import pytest

from evalrun.results.comparison import pair_rows


@pytest.mark.parametrize(
    ("first", "second", "pairs"),
    [
        pytest.param(["a", "b", "c"], ["c", "x", "a"], [[2, 0], [0, 2]], id="in the second's order"),
        pytest.param(["a", "b", "a"], ["a", "a", "a"], [[0, 0], [2, 1]], id="equal ids in their order"),
        pytest.param(["a"] * 11, ["a1"], [], id="an id that ends in a digit"),
        pytest.param(["é"], ["longer", "é"], [[0, 1]], id="any text"),
        pytest.param([], ["a"], [], id="no rows"),
    ],
)
def test_rows_pair_by_their_ids(first, second, pairs):
    assert pair_rows(first, second).tolist() == pairs
