"""A fleet's runs on shared engines: both controllers' decisions, with the Jobs and pods played here."""

import copy
import json
from datetime import timedelta

import pytest

from evalrun_api.booking import Booking
from evalrun_api.reports import BookingEnded, Failed, ModelSize, Progress
from evalrun_operator.fleet import reconcile as fleets
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.objects import STAGE_LABEL, UID_LABEL
from evalrun_operator.run import booking
from evalrun_operator.run import reconcile as runs
from evalrun_operator.run.observed import Observed, ObservedPod, condition
from evalrun_operator.run.resource import Run
from tests.support import kstatus
from tests.support.fleets import TEMPLATE
from tests.support.reconciling import RUNNER, START, digest, planned

GIB = 2**30


class Cluster:
    """A model's architecture is the first letter of its name. prepare and score end at once."""

    def __init__(self, names, template=None, slow=(), judge_engine=None, **spec):
        metadata = {"name": "fleet", "namespace": "team", "uid": "uid-f", "generation": 1}
        self.body = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalFleet"}
        self.body["metadata"] = metadata | {"creationTimestamp": START.isoformat()}
        models = [{"name": name} for name in names.split()]
        self.body["spec"] = {"template": TEMPLATE | (template or {}), "models": models, **spec}
        self.runs, self.jobs, self.manifests, self.logs = {}, {}, {}, {}
        self.now, self.slow, self.judge_engine = START, slow, judge_engine
        self.settle()

    def settle(self, **later):
        self.now += timedelta(**later)
        for _ in range(100):
            before = copy.deepcopy((self.body, self.runs, self.jobs))
            self._reconcile_fleet()
            for name in list(self.runs):
                self._reconcile_run(name)
            if before == (self.body, self.runs, self.jobs):
                return self
        raise AssertionError("the fleet never comes to rest")

    def _reconcile_fleet(self):
        shared = [Observed([job]) for job in self.jobs.values() if booking.tickets(job)]
        seen = fleets.FleetObserved({n: Run(body) for n, body in self.runs.items()}, Observed(), None, shared)
        decision = fleets.decide(Fleet(self.body), seen, RUNNER, self.now)
        self.body["status"] = decision.status.model_dump(mode="json", exclude_defaults=True)
        for name, job in decision.engines.assign.items():
            self.runs[name] = booking.assigned(seen.runs[name], job)
        self._apply(decision.engines.create, decision.engines.delete)
        for name in decision.delete_runs:
            del self.runs[name]
        for body in decision.write_runs:
            name, generation = body["metadata"]["name"], body["metadata"].get("generation", 0) + 1
            metadata = body["metadata"] | {"generation": generation, "uid": f"uid-{name}"}
            self.runs[name] = self.runs.get(name, {}) | body | {"metadata": metadata}

    def _reconcile_run(self, name):
        run = Run(self.runs[name])
        model, stage = run.spec.model.name, run.status.stage
        own = [job for job in self.jobs.values() if job["metadata"]["labels"][UID_LABEL] == run.uid]
        shared = self.jobs.get(booking.assignment(run)) if stage == "infer" else None
        pods = (
            [self._pod("Running", *self.logs.get((shared["metadata"]["name"], model), []))] if shared else []
        )
        if stage in ("prepare", "score") and run.status.job in self.jobs and model not in self.slow:
            size = ModelSize(download_bytes=GIB, weight_bytes=GIB)
            plan = planned(architecture=model[0], size=size, judge_engine=self.judge_engine)
            self._end(run.status.job, "Complete")
            pods = [self._pod("Succeeded", plan if stage == "prepare" else digest())]
        decision = runs.decide(run, Observed(own, pods, shared_job=shared), RUNNER, self.now)
        self.runs[name] = run.body | {
            "status": decision.status.model_dump(mode="json", exclude_defaults=True)
        }
        kstatus.check(self.runs[name])
        self._apply(filter(None, [decision.create]), decision.delete)

    def _apply(self, create, delete):
        for name in delete:
            del self.jobs[name]
        for wanted in create:
            self.jobs[wanted.name] = wanted.job
            (self.manifests[wanted.name],) = wanted.config_map["data"].values()

    def _pod(self, phase, *reports):
        return ObservedPod(
            {"metadata": {"name": "pod"}, "spec": {}, "status": {"phase": phase}}, list(reports)
        )

    def _end(self, name, kind):
        ended = {"type": kind, "status": "True", "lastTransitionTime": self.now.isoformat()}
        self.jobs[name]["status"] = {"conditions": [ended]}

    def active(self, stage="infer"):
        """The unfinished Jobs, by the models that they serve."""
        found = {}
        for name, job in self.jobs.items():
            is_over = condition(job, "Complete") or condition(job, "Failed")
            if job["metadata"]["labels"][STAGE_LABEL] == stage and not is_over:
                lines = map(json.loads, self.manifests[name].splitlines())
                found[" ".join(line.get("run", line)["spec"]["model"]["name"] for line in lines)] = name
        return found

    def report(self, model, *reports):
        (job,) = (name for models, name in self.active().items() if model in models.split())
        self.logs.setdefault((job, model), []).extend(reports)
        return self.settle()

    def end(self, models, kind="Complete", stage="infer"):
        self._end(self.active(stage)[models], kind)
        return self.settle()

    def edit(self, **fields):
        self.body["spec"] |= fields
        self.body["metadata"]["generation"] += 1
        return self.settle()

    def reasons(self):
        return [Run(body).condition("Ready").reason for body in self.runs.values()]


def test_more_runs_than_max_concurrent_share_one_engine_and_each_ends_after_its_own_turn():
    cluster = Cluster("a1 a2 a3 a4", maxConcurrent=1)
    assert list(cluster.active()) == ["a1 a2 a3 a4"]
    assert cluster.reasons() == ["Inferring", *["WaitingForEngine"] * 3]

    broken = BookingEnded(failure=Failed(reason="ModelInvalid", message="Cannot load a2"))
    cluster.report("a1", BookingEnded()).report("a2", broken).report("a3", Progress(done=4, total=10))

    assert cluster.reasons() == ["Succeeded", "ModelInvalid", "Inferring", "WaitingForEngine"]
    assert [*cluster.runs.values()][2]["status"]["display"]["progress"] == "40%"
    cluster.report("a3", BookingEnded()).report("a4", BookingEnded()).end("a1 a2 a3 a4")
    assert (cluster.body["status"]["runs"]["ready"], cluster.active()) == (3, {})
    assert any(map(booking.tickets, cluster.jobs.values()))
    assert not any(map(booking.tickets, cluster.settle(days=1).jobs.values()))


def test_architectures_and_runs_per_engine_divide_the_runs_and_an_engine_takes_one_slot():
    cluster = Cluster("a1 b1 a2 a3 c1 b2 a4", maxConcurrent=3, runsPerEngine=3)
    assert sorted(cluster.active()) == ["a1 a2 a3", "b1 b2", "c1"]
    assert sorted(cluster.end("c1").active()) == ["a1 a2 a3", "a4", "b1 b2"]


@pytest.mark.parametrize(
    ("template", "spec"), [({"shards": 2}, {}), ({"deadlineSeconds": 600}, {}), ({}, {"runsPerEngine": 1})]
)
def test_runs_that_ask_for_speed_keep_their_own_jobs(template, spec):
    assert list(Cluster("a1 a2", template, **spec).active()) == ["a1", "a2"]


def test_a_slow_prepare_holds_the_others_up_for_two_minutes():
    cluster = Cluster("a1 a2 a3", slow=["a2"])
    assert cluster.settle(seconds=110).active() == {}
    assert list(cluster.settle(seconds=15).active()) == ["a1 a3"]


def test_the_run_that_a_pod_died_on_goes_alone_and_the_rest_share_again():
    cluster = Cluster("a1 a2 a3 a4").report("a1", BookingEnded()).end("a1 a2 a3 a4", "Failed")
    assert sorted(cluster.settle(seconds=20).active()) == ["a2", "a3 a4"]


def test_an_engine_does_not_go_on_to_a_model_that_was_removed():
    cluster = Cluster("a1 a2 a3").edit(models=[{"name": "a1"}, {"name": "a2"}])
    assert list(cluster.active()) == ["a1 a2"]


def test_suspending_the_fleet_frees_the_engine_and_resuming_starts_one():
    cluster = Cluster("a1 a2 a3").report("a1", BookingEnded())
    assert cluster.edit(suspend=True).active() == {}
    assert list(cluster.edit(suspend=False).active()) == ["a2 a3"]


def test_a_failed_turn_is_not_taken_for_that_of_the_next_attempt():
    cluster = Cluster("a1 a2").report(
        "a1", BookingEnded(failure=Failed(reason="OutOfMemory", message="Too large"))
    )
    cluster.report("a2", BookingEnded()).end("a1 a2")
    cluster.edit(template=TEMPLATE | {"resources": {"limits": {"nvidia.com/gpu": 2}}})
    assert list(cluster.active()) == ["a1"]


def test_judges_still_keep_to_max_concurrent():
    cluster = Cluster("a1 a2 a3", {"judge": {"name": "j"}}, judge_engine="torch", maxConcurrent=2)
    cluster.report("a1", BookingEnded()).report("a2", BookingEnded())
    assert list(cluster.active("judge")) == ["a1"]
    assert list(cluster.end("a1", stage="judge").active("judge")) == ["a2"]


def test_a_run_that_outlives_its_fleet_starts_its_own_job():
    cluster = Cluster("a1 a2", slow=["a2"])
    name = next(iter(cluster.runs))
    del cluster.runs[name]["metadata"]["ownerReferences"]
    cluster._reconcile_run(name)
    assert list(cluster.active()) == ["a1"]


VOLUME = {
    "env": [{"name": "HF_HOME", "value": "/cache/hf"}],
    "volumes": [{"name": "cache", "persistentVolumeClaim": {"claimName": "cache"}}],
    "volumeMounts": [{"name": "cache", "mountPath": "/cache"}],
}


@pytest.mark.parametrize(("pod", "disk"), [({}, "3072Mi"), (VOLUME, None)])
def test_the_pod_has_room_for_two_checkpoints_and_deletes_only_from_its_own_disk(pod, disk):
    cluster = Cluster("a1 a2", {"pod": pod, "queue": {"name": "gpus"}} if pod else {})
    (name,) = cluster.active().values()
    job = cluster.jobs[name]
    bookings = [*map(Booking.model_validate_json, cluster.manifests[name].splitlines())]

    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["requests"].get("ephemeral-storage") == disk
    assert [(each.upcoming and each.upcoming.name, each.owns_downloads) for each in bookings] == [
        ("a2", not pod),
        (None, not pod),
    ]
    assert (job["spec"].get("suspend", False), "Queued" in cluster.reasons()) == (bool(pod), bool(pod))
