"""The counters of what pods spent, and the scrape's text."""

from datetime import timedelta

from prometheus_client import generate_latest

from evalrun_api.reports import Spent
from evalrun_operator.objects import ObjectKey
from evalrun_operator.run import controller
from evalrun_operator.run.observed import ObservedPod
from evalrun_operator.runtime.metrics import Counters, Metrics
from tests.support.reconciling import START, Story, digest


def at(seconds):
    return START + timedelta(seconds=seconds)


def pod(uid, computing=None, created=0):
    """With two GPUs. It is scheduled a second after it is created, and starts 30 s later."""
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": at(created + 1).isoformat()}
    state = {"waiting": {}} if computing is None else {"running": {"startedAt": at(created + 31).isoformat()}}
    body = {
        "metadata": {"uid": uid, "creationTimestamp": at(created).isoformat(), "labels": {}},
        "spec": {"containers": [{"name": "stage", "resources": {"limits": {"nvidia.com/gpu": "2"}}}]},
        "status": {
            "phase": "Pending" if computing is None else "Running",
            "conditions": [scheduled],
            "containerStatuses": [{"name": "stage", "state": state}],
        },
    }
    spent = Spent(gpu_time={"weights": 4, "starting": 8, "computing": computing or 0}, tokens={"prompt": 50})
    return ObservedPod(body, [] if computing is None else [spent])


def totals_after(counters, seen, seconds=100, execution="one"):
    for reading in controller.readings(seen, execution, at(seconds)):
        counters.add("team", "fleet", reading, at(seconds))
    samples = (sample for family in counters.collect() for sample in family.samples if sample.value)
    return {s.labels.get("activity") or s.labels["kind"]: s.value for s in samples}


def test_a_pod_counts_once_however_often_it_is_read_and_its_replacement_adds_to_it():
    counters = Counters(START)
    assert totals_after(counters, pod("first"), seconds=11) == {"starting": 20}
    totals_after(counters, pod("first", 10))
    once = totals_after(counters, pod("first", 16))
    assert once == {"weights": 4, "starting": 60 + 8, "computing": 16, "prompt": 50}
    assert totals_after(counters, pod("first", 10)) == once
    assert totals_after(counters, pod("second", 16)) == {name: 2 * value for name, value in once.items()}


def test_runs_that_share_a_pod_count_its_start_once():
    counters = Counters(START)
    totals_after(counters, pod("shared", 10))
    assert totals_after(counters, pod("shared", 5), execution="two")["starting"] == 60 + 8 + 8


def test_a_new_operator_does_not_count_again_what_an_older_pod_had_spent():
    counters = Counters(at(60))
    assert totals_after(counters, pod("old", 10)) == {}
    assert totals_after(counters, pod("old", 16)) == {"computing": 6}


def test_the_kept_lines_make_what_the_library_writes_through_every_change():
    metrics, story = Metrics(), Story(model={"name": "m", "displayName": 'a {"model"}\\\n# \r\x0b'})
    keys = [ObjectKey("team", name) for name in ("one", "two")]
    parts = {"gpu_time": {"weights": 1, "starting": 2, "computing": 3}}
    for status in (story.status, story.finish(digest().model_validate(dict(digest()) | parts)).status):
        for key in keys:
            metrics.record(key, status, "fleet")
        assert metrics.text() == generate_latest(metrics.registry)
    assert b'evalrun_gpu_activity_seconds{activity="starting"' in metrics.text()
    for key in keys:
        metrics.forget(key)
    assert metrics.text() == generate_latest(metrics.registry)
    assert b'evalrun_spent_tokens_total{fleet="fleet"' in metrics.text()
