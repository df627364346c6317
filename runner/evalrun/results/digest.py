"""The part of a summary that goes to the operator, for the run's status."""

from evalrun_api.reports import MAX_DIGEST_RATINGS, MAX_DIGEST_SCORES, Digest, Rating, RowCounts, Score
from evalrun_api.suite import METRIC
from evalrun_api.summary import EvaluatorResult, Summary


def of(summary: Summary) -> Digest:
    scores = [
        Score(evaluator=label, metric=METRIC, **suite.overall.model_dump(exclude={"stderr"}))
        for label, suite in (summary.suites or {}).items()
    ]
    scores += [
        Score(
            evaluator=label,
            metric=name,
            **estimate.model_dump(exclude={"stderr"}),
            lower_is_better=bool(
                (known := summary.provenance.evaluators[label].metrics.get(name)) and known.lower_is_better
            ),
        )
        for label, result in summary.evaluators.items()
        for name, estimate in result.metrics.items()
    ]
    ratings = [each for label, result in summary.evaluators.items() for each in _ratings(label, result)]
    return Digest(
        results_uri=summary.uri,
        requests=summary.requests,
        tokens=summary.tokens,
        judge_tokens=summary.judge_tokens,
        gpu_seconds=summary.gpu_seconds,
        gpu_time=summary.gpu_time,
        scores=scores[:MAX_DIGEST_SCORES],
        scores_left_out=len(scores[MAX_DIGEST_SCORES:]),
        ratings=ratings[:MAX_DIGEST_RATINGS],
        ratings_left_out=len(ratings[MAX_DIGEST_RATINGS:]),
        rows=[
            RowCounts(evaluator=label, rows=r.rows, valid=r.valid, truncated=r.truncated, unparsed=r.unparsed)
            for label, r in summary.evaluators.items()
        ],
        gates=summary.gates,
        stopped_early=summary.stopped_early,
    )


def _ratings(label: str, result: EvaluatorResult) -> list[Rating]:
    groups = result.arena.groups if result.arena and len(result.arena.groups) > 1 else []
    numbers = {model: number for number, group in enumerate(groups, 1) for model in group}
    return [
        Rating(
            evaluator=label,
            model=model,
            group=numbers.get(model),
            **rating.model_dump(exclude={"stderr"}),
        )
        for model, rating in (result.ratings or {}).items()
    ]
