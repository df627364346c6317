"""Which of a dataset's records are evaluated: all, the first few, or a random sample."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from evalrun.core.hashing import digest
from evalrun.core.warnings import warn
from evalrun_api.evaluator import Sample


def draw(sample: Sample, rows: Iterable[tuple[str, str]]) -> set[int]:
    """The positions of the drawn rows, given each row's id and group.

    Rows are ranked by a hash of their id, so the draw does not depend on the file's order, and a
    larger count mostly adds to a smaller one's rows.
    """
    ranked: dict[str, list[tuple[str, int]]] = defaultdict(list)
    seen: Counter[str] = Counter()
    for position, (row_id, group) in enumerate(rows):
        seen[row_id] += 1
        ranked[group].append((digest([sample.seed, row_id, seen[row_id]]), position))
    if sample.count > seen.total():
        warn(f"dataset.sample.count is {sample.count}, but there are only {seen.total()} rows; all are used.")
    quotas = apportion(min(sample.count, seen.total()), {group: len(each) for group, each in ranked.items()})
    return {position for group, each in ranked.items() for _, position in sorted(each)[: quotas[group]]}


def apportion(count: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """Shares of `count` in proportion to `sizes`, by the largest remainders."""
    total = sum(sizes.values())
    quotas = {group: count * size // total for group, size in sizes.items()}
    by_remainder = sorted(sizes, key=lambda group: (-(count * sizes[group] % total), group))
    for group in by_remainder[: count - sum(quotas.values())]:
        quotas[group] += 1
    return quotas
