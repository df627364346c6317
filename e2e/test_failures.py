"""What goes wrong is explained in kubectl describe, and the run goes on once it is mended."""

import pytest

from e2e.support import sums
from e2e.support.spaces import ready, scores

fast, real = pytest.mark.fast, pytest.mark.real


@fast
def test_a_missing_column_bucket_or_model_fails_at_once_and_is_named(space):
    evaluator = sums.evaluator(space, recorded=True)
    no_column = evaluator | {"dataset": evaluator["dataset"] | {"keys": {"prediction": "reply_text"}}}
    no_bucket = evaluator | {"dataset": evaluator["dataset"] | {"uri": "s3://no-such-bucket/rows.jsonl"}}
    no_model = {"model": {"name": f"s3://{space.name}/no-such-model"}, "evaluators": [sums.evaluator(space)]}
    runs = {
        "reply_text": space.run("column", evaluators=[no_column]),
        "no-such-bucket": space.run("bucket", evaluators=[no_bucket]),
        "no-such-model": space.run("model", **no_model),
    }
    for word, run in runs.items():
        condition = run.wait_until_failed()
        assert word in condition["message"]
        assert "Traceback" not in condition["message"]
        run.wait_for_event("Warning", condition["reason"])
        assert len(run.pods("prepare")) == 1


@fast
@pytest.mark.long
def test_a_missing_secret_is_named_and_waited_for(space, adder):
    model = adder.spec(apiKeySecretRef={"name": "later", "key": "token"})
    run = space.run(model=model, evaluators=[sums.evaluator(space)])
    assert '"later" not found' in ready(run.wait_for("SecretMissing"))["message"]
    run.wait_for_event("Warning", "SecretMissing")
    space.secret("later", token="x")
    run.wait_until_ready()


@fast
@real
def test_an_image_that_will_not_pull_is_named(space):
    stages = {"prepare": {"image": "evalrun/runner:no-such-tag"}}
    run = space.run(evaluators=[sums.evaluator(space, recorded=True)], stages=stages)
    run.wait_for_event("Warning", "ImagePullFailed")
    assert "Cannot pull the image evalrun/runner:no-such-tag" in run.describe()
    run.apply(stages={}).wait(lambda status: "plan" in status, "prepare to finish")


@fast
def test_what_the_cluster_refuses_is_passed_on(space):
    def run(name, **pod):
        return space.run(name, evaluators=[sums.evaluator(space, recorded=True)], pod=pod)

    typo = run("typo", volumes=[{"name": "cache", "emptyDirr": {}}])
    forbidden = run("forbidden", volumes=[{"name": "cache", "hostPath": {"path": "/cache"}}])
    account = run("account", serviceAccountName="nobody")
    assert "emptyDirr" in typo.wait_until_failed()["message"]
    assert "PodSecurity" in ready(forbidden.wait_for("PodRefused"))["message"]
    assert '"nobody" not found' in ready(account.wait_for("PodRefused"))["message"]
    assert space.items("configmaps", "--selector=evalrun.dev/run=typo") == []


@fast
def test_a_fault_that_the_schema_cannot_see_is_named(space):
    run = space.run(evaluators=[sums.evaluator(space, keys={"prediction": 7})])
    condition = run.wait_until_failed()
    assert condition["reason"] == "InvalidSpec"
    assert "spec.evaluators.0.dataset.keys.prediction" in condition["message"]


@fast
@pytest.mark.long
def test_a_spent_token_budget_fails_the_run_and_a_larger_one_finishes_it(space, adder):
    run = space.run(model=adder.spec(tokenBudget=40), evaluators=[sums.evaluator(space)])
    assert "tokenBudget" in run.wait_until_failed()["message"]
    execution = run.statuses()[-1]["executionId"]
    status = run.apply(model=adder.spec(tokenBudget=10**6)).wait_until_ready()
    assert (list(scores(status).values()), status["executionId"]) == ([sums.SCORE], execution)


@real
def test_a_pod_that_runs_out_of_memory_is_explained_and_more_memory_mends_it(space):
    def memory(amount):
        return {"prepare": {"resources": {"limits": {"memory": amount}}}}

    run = space.run(evaluators=[sums.evaluator(space, recorded=True)], stages=memory("24Mi"))
    condition = run.wait_until_failed()
    assert condition["reason"] == "OutOfMemory"
    assert "24Mi" in condition["message"]
    assert "spec.stages.prepare.resources" in run.describe()
    run.apply(stages=memory("1Gi")).wait_until_ready()
