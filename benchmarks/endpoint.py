"""`evalrun run` against a local endpoint that takes 200 ms a reply, at concurrency 64."""

import asyncio
import statistics
import sys
import time

from aiohttp import web

from benchmarks import whole_run

LATENCY_SECONDS = 0.2
CONCURRENCY = 64
IDEAL_RATE = CONCURRENCY / LATENCY_SECONDS
TARGET = 0.9

REPLY = {
    "choices": [{"message": {"role": "assistant", "content": "Paris"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 12, "completion_tokens": 1},
}


def main(quick: bool) -> bool:
    """Whether the target is reached. A quick run is mostly start-up, so it is held to its busy rate."""
    count, repeats = (1920, 1) if quick else (19200, 3)
    rounds = [asyncio.run(_rates(count)) for _ in range(repeats)]
    whole, busy = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{count} requests: {whole:.0f} a second over the whole command ({whole / IDEAL_RATE:.0%} of "
        f"{IDEAL_RATE:.0f}, target {TARGET:.0%}), {busy:.0f} from first request to last reply"
    )
    return (busy if quick else whole) >= TARGET * IDEAL_RATE


async def _rates(count: int) -> tuple[float, float]:
    arrivals: list[float] = []

    async def reply(request: web.BaseRequest) -> web.Response:
        await request.read()
        arrivals.append(time.perf_counter())
        await asyncio.sleep(LATENCY_SECONDS)
        return web.json_response(REPLY)

    server = await asyncio.get_running_loop().create_server(web.Server(reply), "127.0.0.1", 0)
    async with server:
        seconds = await asyncio.to_thread(_run, server.sockets[0].getsockname()[1], count)
    assert len(arrivals) == count
    return count / seconds, count / (arrivals[-1] + LATENCY_SECONDS - arrivals[0])


def _run(port: int, count: int) -> float:
    rows = [{"question": f"Question {n}: what is France's capital?", "target": "Paris"} for n in range(count)]
    model = {"name": "slow", "endpoint": {"url": f"http://127.0.0.1:{port}/v1", "concurrency": CONCURRENCY}}
    seconds, result = whole_run.timed(
        rows, {}, {"evalType": "key2_qa", "metrics": ["exact_match"]}, model=model
    )
    assert (result["valid"], result["metrics"]["exact_match"]["value"]) == (count, 1), result
    return seconds


if __name__ == "__main__":
    sys.exit(not main("--quick" in sys.argv))
