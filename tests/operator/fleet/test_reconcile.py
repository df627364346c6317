import json

import pytest

from tests.support.bad_specs import EVALUATOR, GATE
from tests.support.fleets import FleetStory, models

WATCHED = {"uri": "s3://train/run"}


def test_each_model_gets_one_run_and_an_edit_touches_only_what_it_names():
    story = FleetStory(models=models("a", "b")).finish()
    assert (story.written, story.reason) == (["a", "b"], "Succeeded")
    assert "tracked" not in json.dumps(story.runs)

    story.edit(models=models("b", "c"))
    assert story.written == ["a", "b", "c"]
    assert sorted(run["spec"]["model"]["name"] for run in story.runs.values()) == ["b", "c"]


def test_no_more_than_max_concurrent_run_at_once():
    story = FleetStory(models=models(*"abcde"), maxConcurrent=2)
    assert (story.status.runs.active, story.status.runs.queued) == (2, 3)
    assert [len(story.finish().runs) for _ in range(2)] == [4, 5]


def test_suspending_stops_the_unfinished_runs_and_starts_none():
    story = FleetStory(models=models(*"abc"), maxConcurrent=1).finish().edit(suspend=True)
    assert [run["spec"].get("suspend") for run in story.runs.values()] == [None, True]
    assert story.edit(suspend=False).finish().finish().reason == "Succeeded"


def test_the_leaderboard_ranks_by_the_weighted_mean():
    template = {"evaluators": [EVALUATOR | {"weight": 3}, EVALUATOR | {"label": "other"}]}
    story = FleetStory(template, models=models("a", "b")).finish(a=[0.2, 1.0], b=[0.6, 0.2])
    assert [(p.rank, p.model, p.overall) for p in story.status.leaderboard] == [(1, "b", 0.5), (2, "a", 0.4)]


def test_a_failed_run_fails_the_fleet():
    assert FleetStory(models=models("a")).finish("Failed").reason == "RunFailed"


def test_the_schedule_follows_its_time_zone_and_downtime_causes_one_run():
    story = FleetStory(models=models("a"), schedule="0 9 * * *", timeZone="Asia/Tokyo").finish()
    assert story.settle(hours=23).written == ["a"]

    story.settle(days=10).finish()
    assert (story.written, story.status.last_schedule_time) == (["a", "a"], "2030-01-11T00:00:00Z")


def test_a_named_model_is_the_baseline_of_the_others():
    gates = [GATE | {"maxDrop": 0.01, "baseline": {"model": "prod"}}]
    prod, new = FleetStory({"gates": gates}, models=models("new", "prod")).runs.values()
    assert "gates" not in prod["spec"]
    assert new["spec"]["gates"][0]["baseline"] == {"run": prod["metadata"]["name"]}


def test_a_late_checkpoint_is_compared_with_the_one_before_it_and_restarts_no_other():
    gates = [GATE | {"maxDrop": 0.01, "baseline": {"previousCheckpoint": True}}]
    story = FleetStory({"gates": gates}, checkpoints=WATCHED).scan_finds(100, 300).finish().scan_finds(200)

    assert story.written == [100, 300, 200]
    baselines = [
        [gate["baseline"]["run"] for gate in run["spec"].get("gates", [])] for run in story.runs.values()
    ]
    assert baselines == [[], ["fleet-step-100"], ["fleet-step-100"]]


def training(baseline, **spec):
    gates = [GATE | {"metric": "m", "maxDrop": 0.01, "baseline": {baseline: True}}]
    return FleetStory({"gates": gates}, checkpoints=WATCHED, **spec)


def baseline_of(story, step):
    gates = story.runs[f"fleet-step-{step}"]["spec"].get("gates")
    return gates and gates[0]["baseline"]


def test_a_blocked_step_is_no_baseline_even_for_a_run_that_was_scored_against_it():
    story = training("previousCheckpoint").scan_finds(1).finish().scan_finds(2, 3)
    assert baseline_of(story, 3) == {"run": "fleet-step-2"}
    story.finish(blocked=True)
    assert (baseline_of(story, 3), story.written) == ({"run": "fleet-step-1"}, [1, 2, 3, 3])


def test_a_run_is_given_another_baseline_only_once_its_model_has_answered():
    story = training("previousCheckpoint").scan_finds(1).finish().scan_finds(2, 3)
    story.runs["fleet-step-3"]["status"] = {"stage": "infer"}
    assert baseline_of(story.finish(step=2, blocked=True), 3) == {"run": "fleet-step-2"}
    story.runs["fleet-step-3"]["status"] = {"stage": "score"}
    assert baseline_of(story.settle(), 3) == {"run": "fleet-step-1"}


def test_while_every_earlier_step_is_blocked_there_is_no_baseline():
    story = training("previousCheckpoint", failedRunsHistoryLimit=1)
    for step in (1, 2, 3):
        story.scan_finds(step).finish(blocked=True)
    assert baseline_of(story.scan_finds(4), 4) is None


def test_the_best_step_is_the_baseline_and_outlives_the_history_limit():
    story = training("bestCheckpoint", successfulRunsHistoryLimit=1)
    for step, score in enumerate([0.5, 0.7, 0.695, 0.69], 1):
        story.scan_finds(step).finish(score=score)
    assert baseline_of(story.scan_finds(5, 6), 5) == {"run": "fleet-step-2"}
    assert baseline_of(story, 6) == {"run": "fleet-step-5"}
    assert baseline_of(story.finish(step=5, score=0.6), 6) == {"run": "fleet-step-2"}


def test_history_limits_remove_runs_and_never_the_record():
    story = FleetStory(checkpoints=WATCHED, successfulRunsHistoryLimit=1)
    for step in (1, 2, 3):
        story.scan_finds(step).finish()

    assert (list(story.runs), story.written) == (["fleet-step-3"], [1, 2, 3])
    assert story.status.checkpoints.taken == [1, 2, 3]


def test_a_fleet_without_a_checkpoint_is_not_ready():
    assert FleetStory(checkpoints=WATCHED).scan_finds().reason == "WaitingForCheckpoint"


def test_an_arena_is_rated_once_every_model_has_answered():
    template = {"evaluators": [EVALUATOR | {"evalType": "arena"}], "judge": {"name": "j"}}
    story = FleetStory(template, models=models("a", "b"))
    assert len(story.runs) == 2

    entrants = story.finish().runs["fleet-ratings"]["spec"]["evaluators"][0]["arena"]["entrants"]
    assert ([each["model"] for each in entrants], story.reason) == (["a", "b"], "Running")
    assert "fleet-ratings" not in story.finish().edit(models=models("a", "b", "c")).runs


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"models": models("a", "a")}, "displayName"),
        ({"models": models("a"), "schedule": "often"}, "no cron expression"),
        ({"models": models("a"), "schedule": "@daily", "timeZone": "Mars"}, "timeZone"),
        ({"checkpoints": WATCHED | {"evalInterval": "5tok"}}, "pattern"),
        ({"checkpoints": WATCHED | {"evalInterval": "0.5dur"}}, "maxDuration"),
        ({"checkpoints": WATCHED | {"pattern": "latest"}}, "{step}"),
    ],
)
def test_a_fault_that_the_schema_cannot_see_is_named(spec, words):
    ready = FleetStory(**spec).status.condition("Ready")
    assert (ready.reason, words in ready.message) == ("InvalidSpec", True)
