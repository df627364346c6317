"""A run's life: shards, edits, gates, suspension, restarts and deletion."""

import json
import re

import pytest

from e2e.support import sums
from e2e.support.clusters import SYSTEM, evict
from e2e.support.kubectl import eventually, kubectl
from e2e.support.spaces import ready, scores
from tests.support import endpoint

SUMS = ("sums", "exact_match")
HALF = sums.ROWS // 2

fast, real = pytest.mark.fast, pytest.mark.real


def start_and_hold_halfway(space, adder, **fields):
    adder.hold_after(HALF)
    run = space.run(model=adder.spec(), evaluators=[sums.evaluator(space)], **fields)
    status = run.wait(lambda status: status.get("progress", {}).get("done") == HALF, "half of the requests")
    assert (status["phase"], status["display"]["progress"]) == ("Inferring", "50%")
    return run


def names(objects):
    return {body["metadata"]["name"] for body in objects}


@fast
@real
@pytest.mark.long
def test_two_shards_wait_for_gpus_and_share_the_requests(space, adder):
    space.cluster.advertise_gpus(0)
    space.secret("key", token="planted-key")
    model = adder.spec(apiKeySecretRef={"name": "key", "key": "token"})
    gpu = {"limits": {"nvidia.com/gpu": 1}}
    run = space.run(model=model, evaluators=[sums.evaluator(space)], shards=2, resources=gpu)
    run.wait_for_event("Warning", "NoGpuAvailable")
    assert "No node has 1 free nvidia.com/gpu" in run.describe()

    space.cluster.advertise_gpus(2)
    assert scores(run.wait_until_ready()) == {SUMS: sums.SCORE}
    assert [pod["status"]["phase"] for pod in run.pods("infer")] == ["Succeeded"] * 2
    assert len(adder.requests) == sums.ROWS
    assert {request.headers["Authorization"] for request in adder.requests} == {"Bearer planted-key"}
    logs = space.kubectl("logs", "--selector=evalrun.dev/run", "--tail=-1")
    assert "planted-key" not in logs + run.describe() + json.dumps(run.summary())


@fast
@real
@pytest.mark.long
def test_an_evicted_pod_is_replaced_and_repeats_no_finished_request(space, adder):
    run = start_and_hold_halfway(space, adder)
    (pod,) = run.pods("infer")
    evict(pod)
    eventually(lambda: not names([pod]) & names(run.pods("infer")), "the pod to go")
    adder.release()
    assert scores(run.wait_until_ready()) == {SUMS: sums.SCORE}
    asked = [request.text for request in adder.requests]
    assert not set(asked[:HALF]) & set(asked[HALF:])
    assert not any(job["status"].get("failed") for job in space.items("jobs"))


@fast
@pytest.mark.long
def test_a_restart_of_the_operator_loses_nothing_and_repeats_nothing(space, adder):
    run = start_and_hold_halfway(space, adder)
    before = names(space.items("jobs"))
    space.cluster.scale_operator(0)
    adder.release()
    space.kubectl("wait", "jobs", "--all", "--for=condition=Complete", "--timeout=10m")
    space.cluster.scale_operator(1)
    assert scores(run.wait_until_ready()) == {SUMS: sums.SCORE}
    assert len(names(space.items("jobs")) - before) == 1
    assert len(adder.requests) == sums.ROWS

    space.kubectl("delete", "jobs", "--all")
    space.cluster.scale_operator(0)
    space.cluster.scale_operator(1)
    ((_, value),) = eventually(lambda: space.series("evalrun_score"), "the score's series")
    assert (value, space.items("jobs")) == (sums.SCORE, [])


@fast
def test_a_suspended_run_has_no_pods_and_resumes_with_other_shards(space, adder):
    run = start_and_hold_halfway(space, adder)
    suspended = run.apply(suspend=True).wait_for("Suspended")
    eventually(lambda: not run.pods("infer"), "the infer pod to go")
    adder.release()
    status = run.apply(suspend=False, shards=2).wait_until_ready()
    assert (scores(status), status["executionId"]) == ({SUMS: sums.SCORE}, suspended["executionId"])
    asked = [request.text for request in adder.requests]
    assert not set(asked[:HALF]) & set(asked[HALF:])


@fast
def test_an_edit_runs_again_computes_only_what_is_new_and_never_shows_old_scores(space, adder):
    run = space.run(model=adder.spec(), evaluators=[sums.evaluator(space, limit=3)])
    first = run.wait_until_ready()
    first_jobs = names(space.items("jobs"))
    assert scores(first) == {SUMS: 1}

    second = run.apply(evaluators=[sums.evaluator(space)]).wait_until_ready()
    assert second["executionId"] != first["executionId"]
    assert (second["requests"]["computed"], second["requests"]["reused"]) == (sums.ROWS - 3, 3)
    assert [scores(s) for s in run.statuses() if "scores" in s] == [{SUMS: sums.SCORE}]
    assert not first_jobs & (names(space.items("jobs")) | names(space.items("configmaps")))

    third = run.apply(rerun="again").wait_until_ready()
    assert third["executionId"] != second["executionId"]
    assert (third["requests"]["computed"], len(adder.requests)) == (0, sums.ROWS)
    assert "Inferring" not in [status["phase"] for status in run.statuses()]


@fast
@pytest.mark.long
def test_a_blocking_gate_stalls_a_complete_run(space, adder):
    good = space.run("good", evaluators=[sums.evaluator(space, recorded=True)])
    space.kubectl("wait", "evalrun/good", "--for=condition=Ready", "--timeout=10m")
    gate = {"evaluator": "sums", "metric": "exact_match"}
    baseline = {"uri": good.wait_until_ready()["resultsUri"]}
    gates = [gate | {"max": 0.8}, gate | {"min": 0.9}, gate | {"maxDrop": 0.3, "baseline": baseline}]
    run = space.run(model=adder.spec(), evaluators=[sums.evaluator(space)], gates=gates)
    status = run.wait_for("GateBlocked")
    assert (status["phase"], scores(status)) == ("Succeeded", {SUMS: sums.SCORE})
    assert [gate["verdict"] for gate in status["gates"]] == ["passed", "failed", "passed"]
    assert "sums/exact_match" in ready(status)["message"]
    run.wait_for_event("Warning", "GateBlocked")


def is_right(judge_prompt):
    reference, reply = (re.search(rf"<{part} \w+>\n(.*)", judge_prompt)[1] for part in ("Reference", "Reply"))
    return reference == reply


@fast
def test_a_judge_runs_in_its_own_stage_with_its_own_key(space, adder, scripted):
    judged = []

    def answer(request):
        if request.body["model"] == "adder":
            return adder(request)
        judged.append(request)
        return endpoint.chat(
            json.dumps({"reasoning": "Compared.", "judgement_result": is_right(request.text)})
        )

    scripted.handler = answer
    space.secret("keys", model="model-key", judge="judge-key")
    model = adder.spec(apiKeySecretRef={"name": "keys", "key": "model"})
    judge = adder.spec("judge", apiKeySecretRef={"name": "keys", "key": "judge"})
    evaluator = sums.evaluator(space) | {"metrics": ["semantic_judge"]}
    run = space.run(model=model, judge=judge, evaluators=[evaluator])
    assert scores(run.wait_until_ready()) == {("sums", "semantic_judge"): sums.SCORE}
    assert "Judging" in [ready(status)["reason"] for status in run.statuses()]
    assert {request.headers["Authorization"] for request in judged} == {"Bearer judge-key"}
    assert {request.headers["Authorization"] for request in adder.requests} == {"Bearer model-key"}


@fast
def test_deleting_a_run_removes_its_jobs_and_series_and_keeps_its_results(space, adder):
    finished = space.run("finished", evaluators=[sums.evaluator(space, recorded=True)])
    start_and_hold_halfway(space, adder)
    summary = finished.summary()
    eventually(lambda: space.series("evalrun_score"), "the score's series")
    space.kubectl("delete", "evalruns", "--all")
    eventually(lambda: not space.items("jobs,pods,configmaps", "--selector=evalrun.dev/run"), "the clean-up")
    eventually(lambda: space.cluster.scrape() and not space.series("evalrun_run_phase"), "the series to end")
    assert space.series("evalrun_score") == []
    assert json.loads(space.read(summary["uri"])) == summary


@fast
@pytest.mark.long
def test_without_the_operator_a_new_run_is_not_healthy_and_its_namespace_can_be_deleted(space, adder):
    start_and_hold_halfway(space, adder)
    space.cluster.scale_operator(0)
    try:
        space.run("unseen", evaluators=[sums.evaluator(space, recorded=True)])
        assert space.items("evalruns")[1]["status"] == {"observedGeneration": -1}
        kubectl("delete", "namespace", space.name, "--timeout=10m")
    finally:
        space.cluster.scale_operator(1)


@fast
@pytest.mark.long
def test_long_names_that_differ_at_the_end_each_get_their_own_jobs(space):
    evaluators = [sums.evaluator(space, recorded=True)]
    runs = [space.run("a.b" * 23 + end, evaluators=evaluators) for end in "12"]
    assert len({run.wait_until_ready()["resultsUri"] for run in runs}) == 2
    assert len({job["metadata"]["labels"]["evalrun.dev/run"] for job in space.items("jobs")}) == 2


@fast
@pytest.mark.long
def test_a_run_is_picked_up_though_the_watches_have_gone_deaf(space):
    evaluators = [sums.evaluator(space, recorded=True)]
    space.run("before", evaluators=evaluators, suspend=True).wait_for("Suspended")
    operator = kubectl("get", "pods", "-n", SYSTEM, "--output=name")
    space.cluster.fast_node.relay.deafen_open_connections()
    space.run("after", evaluators=evaluators, suspend=True).wait_for("Suspended")
    assert kubectl("get", "pods", "-n", SYSTEM, "--output=name") == operator
