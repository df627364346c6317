"""evalrun against lm-eval on one task: whole commands, in turns, with the answers compared every round."""

import subprocess
import sys
from functools import cache
from statistics import median

from benchmarks import agreement, contest, tasks
from benchmarks.contest import Result, Setup
from tests.support import models, needs

# Two operations for each weight of SmolLM2-135M's layers. Attention and the output head are left out.
FLOP_PER_TOKEN = 2 * 106.2e6


def main(name: str, quick: bool, rounds: int) -> bool:
    """A quick run is mostly start-up, so it is held only to agreement."""
    timed = tasks.TIMED[name]
    task, setup = (
        timed.task(timed.quick_rows if quick else timed.rows),
        Setup(models.download(needs.BASE_MODEL)),
    )
    peak, ours, peer, agreed = _peak_flops(), [], [], True
    for _ in range(rounds):
        ours.append(contest.ours(task, setup))
        peer.append(contest.peer(task, setup))
        agrees, finding = agreement.compare(task, ours[-1], peer[-1])
        print(f"  evalrun {ours[-1].seconds:.1f} s, lm-eval {peer[-1].seconds:.1f} s; {finding}", flush=True)
        agreed &= agrees
    ratio = _seconds(peer) / _seconds(ours)
    print(
        f"{name}, {len(task.rows)} rows: {ratio:.2f}x in time (target {timed.target}x), "
        f"{peer[0].tokens / ours[0].tokens:.2f}x in tokens\n"
        f"  evalrun: {_line(ours, peak)}, engine busy {median(map(_busy_share, ours)):.0%}\n"
        f"  lm-eval: {_line(peer, peak)}, batch size {task.peer_batch}",
        flush=True,
    )
    return agreed and (quick or ratio >= timed.target)


def _seconds(results: list[Result]) -> float:
    return median(result.seconds for result in results)


def _line(results: list[Result], peak: float) -> str:
    seconds, tokens = _seconds(results), results[0].tokens
    share = tokens * FLOP_PER_TOKEN / seconds / peak
    return f"{seconds:.1f} s, {tokens} tokens, {share:.0%} of the peak of {peak / 1e9:.0f} GFLOP/s"


def _busy_share(result: Result) -> float:
    times = result.inference
    return times["busySeconds"] / (times["totalSeconds"] - times["loadSeconds"])


@cache
def _peak_flops() -> float:
    """In a process of its own, so that torch's threads do not live on beside the timed commands."""
    command = [sys.executable, "-m", "benchmarks.peak"]
    return float(subprocess.check_output(command, cwd=needs.ROOT))
