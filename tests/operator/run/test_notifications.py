import dataclasses

import pytest

from evalrun_api.notice import Notice
from evalrun_api.reports import Notified
from evalrun_operator.config import RunLimits
from evalrun_operator.objects import Refusal
from tests.support.reconciling import RUNNER, Story, digest, planned

HOOK = {"url": "https://hooks.example.com/a"}
BLOCKED = digest(gates=[{"verdict": "failed", "blocking": True}])


def notice(story):
    (text,) = story.decision.create.config_map["data"].values()
    return Notice.model_validate_json(text)


def crash(story, log="Traceback\nMemoryError"):
    return story.fail(dataclasses.replace(story.crashed(137, reason="OOMKilled"), log=log))


def test_the_log_of_a_killed_pod_goes_to_a_job_that_outlasts_the_others():
    story = crash(Story(keepJobsSeconds=0).succeed(planned()))
    assert (notice(story).log, notice(story).stage) == ("Traceback\nMemoryError", "infer")
    name = story.status.notification.job
    assert name in story.reconcile(seconds=5).jobs
    report = Notified(log_uri="s3://evals/failure.log", deliveries=[], message="")
    story.reconcile(story.pod("Succeeded", report), seconds=6)
    assert story.status.notification.log_uri == "s3://evals/failure.log"
    assert not story.reconcile(seconds=7).jobs


@pytest.mark.parametrize(
    ("result", "webhooks"), [(digest(), [HOOK]), (BLOCKED, []), (BLOCKED, [HOOK | {"events": ["failed"]}])]
)
def test_no_job_follows_when_nobody_is_to_be_told(result, webhooks):
    assert Story(webhooks=webhooks).finish(result).status.notification is None


def test_neither_a_lost_status_an_edit_nor_a_deleted_job_notifies_again():
    story = Story(webhooks=[HOOK]).succeed(planned()).succeed()
    before = story.body["status"]
    name = story.succeed(BLOCKED).decision.create.name
    story.body["status"] = before
    assert story.reconcile(story.pod("Succeeded", BLOCKED), seconds=3).decision.create.name == name
    assert story.edit(shards=2).decision.create is None
    del story.jobs[name]
    assert (story.reconcile().decision.create, story.status.notification.done) == (None, True)


def test_a_run_that_was_blocked_before_it_had_a_webhook_calls_none():
    assert Story().finish(BLOCKED).edit(webhooks=[HOOK]).decision.create is None


def test_a_second_failure_after_an_edit_is_told_too():
    story = crash(Story().succeed(planned()))
    first = notice(story).id
    assert story.edit(shards=2).status.notification is None
    assert notice(crash(story)).id != first


def test_the_job_needs_neither_the_runs_image_nor_its_gpus():
    stages = {"prepare": {"image": "broken"}}
    story = crash(Story(stages=stages, resources={"limits": {"nvidia.com/gpu": 1}}).succeed(planned()))
    (container,) = story.decision.create.job["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container["resources"]["limits"]) == ("slim", {})


def test_a_host_or_an_account_outside_the_limits_is_not_used():
    runner = RUNNER.model_copy(update={"limits": RunLimits(webhookHosts=["*.slack.com"])})
    story = Story(runner=runner, webhooks=[HOOK])
    assert (story.ready.reason, notice(story).allowed_hosts) == ("NotAllowed", ["*.slack.com"])
    runner = RUNNER.model_copy(update={"limits": RunLimits(serviceAccounts=["evals"])})
    story = Story(runner=runner, webhooks=[HOOK])
    assert (story.jobs, story.status.notification.done) == ({}, True)


def test_a_refused_job_is_given_up_with_its_reason():
    story = Story(webhooks=[HOOK]).succeed(planned()).end_job("Failed")
    story.reconcile(story.crashed(1), notify_refusal=Refusal("exceeded quota", permanent=False))
    assert story.decision.create is None
    assert "exceeded quota" in story.status.notification.message
