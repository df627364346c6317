from evalrun.core.spool import Spool


def test_values_come_back_by_number_while_more_are_added():
    values = [{"text": "\ud800é" * size} for size in (0, 1, 100_000)]
    spool = Spool(values)
    assert spool[1] == values[1]
    assert spool.add(None) == 3
    assert list(spool) == list(spool) == [*values, None]
