"""Drives a fleet's pure decision, playing the API server, the scanner and the controller of runs."""

import copy
from datetime import timedelta

from evalrun_api.fleet.checkpoints import Checkpoint, Scanned
from evalrun_operator.fleet.reconcile import FleetObserved, decide
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.run.observed import Observed, ObservedPod
from evalrun_operator.run.resource import Run
from tests.support import bad_specs, kstatus
from tests.support.reconciling import RUNNER, START

TEMPLATE = bad_specs.spec(model=None)


def models(*names):
    return [{"name": name} for name in names]


class FleetStory:
    def __init__(self, template=None, **spec):
        metadata = {"name": "fleet", "namespace": "team", "uid": "uid-f", "generation": 1}
        metadata |= {
            "creationTimestamp": START.isoformat(),
            "labels": {"app.kubernetes.io/instance": "tracked"},
        }
        self.body = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalFleet", "metadata": metadata}
        self.body["spec"] = {"template": TEMPLATE | (template or {}), **spec}
        self.runs, self.jobs, self.written, self.now = {}, {}, [], START
        self.settle()

    def settle(self, *pods, **later):
        """Reconciles until nothing changes any more."""
        self.now += timedelta(**later)
        for _ in range(10):
            before = copy.deepcopy((self.body, self.runs, self.jobs))
            self._reconcile(list(pods))
            if before == (self.body, self.runs, self.jobs):
                return self
        raise AssertionError("the fleet never comes to rest")

    def _reconcile(self, pods):
        seen = FleetObserved(
            {name: Run(body) for name, body in self.runs.items()}, Observed([*self.jobs.values()], pods)
        )
        decision = decide(Fleet(self.body), seen, RUNNER, self.now)
        self.status = decision.status
        self.body["status"] = self.status.model_dump(mode="json", exclude_defaults=True)
        kstatus.check(self.body)
        for name in decision.delete_runs:
            del self.runs[name]
        for name in decision.delete_jobs:
            del self.jobs[name]
        if decision.create_job:
            self.jobs[decision.create_job.name] = decision.create_job.job
        for body in decision.write_runs:
            metadata = body["metadata"] | {"generation": body["metadata"].get("generation", 0) + 1}
            self.runs[metadata["name"]] = body | {"metadata": metadata}
            self.written.append(body["spec"].get("step") or body["spec"].get("model", {}).get("name"))

    def edit(self, **fields):
        self.body["spec"] |= fields
        self.body["metadata"]["generation"] += 1
        return self.settle()

    def finish(self, phase="Succeeded", step=None, score=0.5, blocked=False, **values):
        """Ends the runs at work, or one step's. `values` gives a model's score for each evaluator."""
        for name, run in list(self.runs.items()):
            spec, status = run["spec"], {"observedGeneration": run["metadata"]["generation"], "phase": phase}
            if Run(run).ended or step not in (None, spec.get("step")):
                continue
            if phase == "Succeeded":
                given = values.get(spec.get("model", {}).get("name"), [score] * 9)
                pairs = zip(spec["evaluators"], given, strict=False)
                scores = [
                    {"evaluator": each["label"], "metric": "m", "value": value} for each, value in pairs
                ]
                status |= {"scores": scores, "resultsUri": f"s3://out/{name}/{status['observedGeneration']}"}
            if blocked:
                gate = {"evaluator": "e", "metric": "m", "verdict": "failed", "blocking": True, "message": ""}
                status |= {"gates": [gate]}
            reason = {"reason": phase, "message": phase, "lastTransitionTime": START.isoformat()}
            ready = {"type": "Ready", "status": "True", "observedGeneration": 1} | reason
            self.runs[name] = run | {"status": status | {"conditions": [ready]}}
        return self.settle()

    def scan_finds(self, *steps):
        self.settle(minutes=2)
        (job,) = self.jobs.values()
        done = {"type": "Complete", "status": "True", "lastTransitionTime": self.now.isoformat()}
        job["status"] = {"conditions": [done]}
        found = [Checkpoint(step=step, path=f"ep0-ba{step}") for step in steps]
        scanned = Scanned(found=found, waiting=[], newest_step=max(steps, default=None))
        return self.settle(ObservedPod({"metadata": {}, "status": {"phase": "Succeeded"}}, [scanned]))

    @property
    def reason(self):
        return self.status.condition("Ready").reason
