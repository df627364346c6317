"""The pages about many runs, and about one run as a whole."""

from collections import Counter
from collections.abc import Sequence

from evalrun_viewer import leaderboard, lists
from evalrun_viewer.comparison import comparable_labels
from evalrun_viewer.executions import StoredExecution, StoredResult
from evalrun_viewer.leaderboard import BENCHMARKS_A_PAGE, Leaderboard, by_score
from evalrun_viewer.lists import Query
from evalrun_viewer.pages import Context
from evalrun_viewer.results import ResultIndex

_TOP_ENTRIES, _POINTS_A_PAGE = 10, 240
_BASELINES_OFFERED = 30


class RunPages:
    def __init__(self, results: ResultIndex) -> None:
        self._results = results

    def leaderboard(self, query: Query) -> Context:
        listed, context = self._listed(query)
        results = tuple(each for each in listed if isinstance(each, StoredResult))
        board = self._results.leaderboard(results)
        context |= {
            "has_results": bool(results),
            "statuses": Counter(each.status for each in listed),
            "damaged": [each for each in listed if each.status == "damaged"],
            "superseded": board.superseded,
            "unranked": board.unranked,
        }
        return context | (_one_benchmark if query.get("evaluator") in board.labels else _overview)(
            board, query
        )

    def runs(self, query: Query) -> Context:
        listed, context = self._listed(query)
        against = self._results.result(query["against"]) if query.get("against") else None
        if against:
            listed = [*_comparable(against, listed)]
        shown = [each for each in listed if query.get("status", each.status) == each.status]
        return context | {
            "paged": lists.paged(lists.ordered(shown, query, lambda each: each), query),
            "statuses": Counter(each.status for each in listed),
            "against": against,
        }

    def run(self, query: Query) -> Context:
        stored = self._results.execution(query.get("id", ""))
        if not isinstance(stored, StoredResult):
            return {"stored": stored, "has_result": False}
        comparable = _comparable(stored, self._results.executions())
        baselines = _baselines(stored, comparable)
        nearest = sorted(comparable, key=lambda each: _distance(stored, each))
        likeliest = dict.fromkeys([*baselines.values(), *nearest])
        return {
            "stored": stored,
            "has_result": True,
            "baselines": baselines,
            "others": list(likeliest)[:_BASELINES_OFFERED],
            "comparable": len(comparable),
        }

    def _listed(self, query: Query) -> tuple[list[StoredExecution], Context]:
        executions = self._results.executions()
        return lists.matching(executions, query), {
            "root": self._results.root,
            "namespaces": sorted({each.namespace for each in executions}),
            "age_seconds": self._results.age_seconds,
        }


def _one_benchmark(board: Leaderboard, query: Query) -> Context:
    ranking = board.ranking(query["evaluator"], query.get("metric", ""))
    paged = lists.paged(lists.ordered(ranking.entries, query, lambda entry: entry.stored), query)
    return {"matrix": None, "rankings": [(ranking, paged, leaderboard.chart(ranking, _POINTS_A_PAGE))]}


def _overview(board: Leaderboard, query: Query) -> Context:
    labels = lists.paged(board.labels, query, BENCHMARKS_A_PAGE, "benchmarks")
    if not (rankings := tuple(board.ranking(label, query.get("metric", "")) for label in labels.items)):
        return {"matrix": None, "rankings": []}
    rows, wanted = board.rows(rankings), query.get("sort", "")
    if column := next((each for each in rankings if wanted.removeprefix("-") == f"score:{each.label}"), None):
        rows = by_score(rows, column, wanted.startswith("-"))
    else:
        rows = lists.ordered(by_score(rows, rankings[0], False), query, lambda row: row.stored)
    points = _POINTS_A_PAGE // len(rankings)
    tops = [
        (each, lists.paged(each.entries, {}, _TOP_ENTRIES), leaderboard.chart(each, points))
        for each in rankings
    ]
    return {"matrix": lists.paged(rows, query), "labels": labels, "rankings": tops}


def _comparable(stored: StoredResult, executions: Sequence[StoredExecution]) -> list[StoredResult]:
    others = (each for each in executions if isinstance(each, StoredResult) and each.id != stored.id)
    return [each for each in others if each.status != "partial" and comparable_labels(each, stored)]


def _baselines(stored: StoredResult, results: Sequence[StoredResult]) -> dict[str | None, StoredResult]:
    """By execution id, since a latest.json or passed.json moves on. Those of blocking gates come first."""
    by_id: dict[str | None, StoredResult] = {each.provenance.execution_id: each for each in results}
    gates = sorted(stored.summary.gates, key=lambda gate: not gate.blocking)
    wanted = (gate.baseline.execution_id for gate in gates if gate.baseline)
    return {each: by_id[each] for each in wanted if each in by_id}


def _distance(stored: StoredResult, other: StoredResult) -> tuple[bool, bool]:
    """Earlier results of the same run or training are the likeliest baselines."""
    is_related = other.run == stored.run or (stored.step is not None and other.training == stored.training)
    return not is_related, other.ended_at > stored.ended_at
