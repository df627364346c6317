import heapq
import random

import pytest

from evalrun_operator.objects import ObjectKey
from evalrun_operator.runtime.base_controller import PollBudget
from evalrun_operator.runtime.watches import RunChanges, child_change


@pytest.mark.parametrize("runs", [1, 8, 50, 500, 2000])
def test_polls_stay_under_twenty_requests_a_second_and_few_runs_are_not_slowed(runs):
    random.seed(0)
    budget, due, times = PollBudget(), [(0.0, ObjectKey("a", str(n))) for n in range(runs)], []
    while (now := due[0][0]) < 5000:
        key = heapq.heappop(due)[1]
        times.append(now)
        heapq.heappush(due, (now + budget.pause(key, 3, 5), key))
    rate = 5 * sum(time >= 1000 for time in times) / 4000
    assert rate == pytest.approx(5 * runs / 3, rel=0.01) if runs <= 8 else 10 < rate < 16


def test_a_run_that_ends_gives_its_share_back():
    budget = PollBudget()
    assert budget.pause(ObjectKey("a", "large"), 3, 300) > 3
    budget.forget(ObjectKey("a", "large"))
    assert budget.pause(ObjectKey("a", "small"), 3, 5) == 3


def test_only_progress_wakes_nothing():
    def change(generation=1, is_deleted=False, **status):
        metadata = {"namespace": "a", "name": "b", "generation": generation}
        return changes.of({"metadata": metadata, "status": {"observedGeneration": 1} | status}, is_deleted)

    changes, active = RunChanges(), {"phase": "Inferring", "job": "j"}
    assert [change(), change(phase="Pending"), change(**active)] == ["new", "urgent", "routine"]
    assert change(**active, progress={"done": 1}) is None
    assert change(generation=2, **active) == "urgent"
    assert change(**active, finishedAt="now") == "urgent"
    assert change(is_deleted=True, **active, finishedAt="now") == "urgent"


def test_a_child_is_urgent_once_it_has_ended():
    assert child_change({"status": {"active": 1}}, False) == "routine"
    assert child_change({"status": {"conditions": [{"type": "Complete"}]}}, False) == "urgent"
    assert child_change({"status": {"containerStatuses": [{"state": {"terminated": {}}}]}}, False) == "urgent"
    assert child_change({}, True) == "urgent"
