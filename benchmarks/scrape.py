"""A scrape of 1,000 finished runs with 20 evaluators each, over HTTP and compressed, as Prometheus asks."""

import asyncio
import time

import aiohttp

from evalrun_api.reports import RowCounts, Score
from evalrun_operator.objects import ObjectKey
from evalrun_operator.runtime.metrics import Metrics
from evalrun_operator.runtime.server import Served, serving
from tests.support.reconciling import Story
from tests.support.s3 import free_port

EVALUATORS, METRICS, TARGET_SECONDS = 20, ("acc", "acc_norm"), 1.0


def _recorded(runs: int) -> Metrics:
    metrics, finished, labels = Metrics(), Story().finish().status, [f"task-{n}" for n in range(EVALUATORS)]
    rows = [RowCounts(evaluator=each, rows=1000, valid=1000, truncated=0, unparsed=3) for each in labels]
    for step in range(runs):
        value = 0.3 + step / 3001
        figures = {"value": value, "low": value - 0.03, "high": value + 0.03}
        scores = [Score(evaluator=each, metric=metric, **figures) for each in labels for metric in METRICS]
        status = finished.model_copy(update={"step": step, "scores": scores, "rows": rows})
        metrics.record(ObjectKey("team", f"training-step-{step}"), status, "training")
    return metrics


async def _scrape(metrics: Metrics) -> tuple[float, bytes]:
    port, served = free_port(), Served(metrics)
    served.is_ready.set()
    async with serving("127.0.0.1", port, served), aiohttp.ClientSession() as session:
        started = time.perf_counter()
        async with session.get(f"http://127.0.0.1:{port}/metrics") as response:
            text = await response.read()
        return time.perf_counter() - started, text


def main(quick: bool) -> bool:
    runs = 100 if quick else 1000
    seconds, text = asyncio.run(_scrape(_recorded(runs)))
    series = sum(not line.startswith(b"#") for line in text.splitlines())
    print(
        f"{runs} runs: {series} series, {len(text) / 1e6:.0f} MB, "
        f"in {seconds:.2f} s (target {TARGET_SECONDS:g} s)"
    )
    return seconds < TARGET_SECONDS
