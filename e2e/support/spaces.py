"""One test's namespace and bucket, and the runs in it."""

import json
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from e2e.support.clusters import make_namespace
from e2e.support.kubectl import apply, eventually, get, kubectl
from tests.support import kstatus
from tests.support.needs import QUIET_ENVIRONMENT
from tests.support.s3 import CREDENTIALS


def variables(environment):
    return [{"name": name, "value": value} for name, value in environment.items()]


class Space:
    def __init__(self, name, cluster, s3, history):
        """`history` is every version of every run and fleet, as a watch delivers them."""
        self.name, self.cluster, self.s3, self._history = name, cluster, s3, history
        self.bucket = s3.client()
        self.bucket.create_bucket(Bucket=name)
        make_namespace(name)
        self.secret("s3", **CREDENTIALS)

    def kubectl(self, *arguments, stdin=None):
        return kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def items(self, kind, *arguments):
        return get(kind, "--namespace", self.name, *arguments)["items"]

    def create(self, kind, name, api="v1", **fields):
        return apply({"apiVersion": api, "kind": kind, "metadata": {"name": name}, **fields}, "-n", self.name)

    def secret(self, name, **values):
        self.create("Secret", name, stringData=values)

    def host_volume(self, folder):
        """Pod Security forbids hostPath in a pod, but not behind a claim."""
        size = {"storage": "1Gi"}
        common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        volume = common | {"capacity": size, "hostPath": {"path": str(folder)}}
        self.create("PersistentVolume", self.name, spec=volume)
        claim = common | {"resources": {"requests": size}, "volumeName": self.name}
        self.create("PersistentVolumeClaim", "host", spec=claim)
        return {"persistentVolumeClaim": {"claimName": "host"}}

    def put(self, key, data):
        self.bucket.put_object(Bucket=self.name, Key=key, Body=data)
        return f"s3://{self.name}/{key}"

    def put_rows(self, key, rows):
        return self.put(key, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def put_folder(self, prefix, folder):
        for file in folder.iterdir():
            self.bucket.upload_file(str(file), self.name, f"{prefix}/{file.name}")
        return f"s3://{self.name}/{prefix}"

    def read(self, uri):
        key = uri.removeprefix(f"s3://{self.name}/")
        return self.bucket.get_object(Bucket=self.name, Key=key)["Body"].read().decode()

    def samples(self, summary, label):
        return [json.loads(line) for line in self.read(summary["evaluators"][label]["samples"]).splitlines()]

    def spec(self, **fields):
        defaults = {
            "output": {"uri": f"s3://{self.name}/results"},
            "storage": {"endpointUrl": self.cluster.from_pods(self.s3.url), "secretRef": {"name": "s3"}},
        }
        pod = fields.get("pod", {})
        pod = pod | {"env": variables(QUIET_ENVIRONMENT | {"OMP_NUM_THREADS": "1"} | pod.get("env", {}))}
        return defaults | fields | {"pod": pod}

    def run(self, name="run", **fields):
        return Run(self, name, self.spec(**fields)).apply()

    def fleet(self, name, template, **fields):
        return Run(self, name, {"template": self.spec(**template), **fields}, kind="EvalFleet").apply()

    def history(self):
        return [body for body in list(self._history) if body["metadata"]["namespace"] == self.name]

    def series(self, metric):
        """This namespace's samples, as (labels, value)."""
        families = text_string_to_metric_families(self.cluster.scrape())
        samples = (sample for family in families for sample in family.samples if sample.name == metric)
        return [(s.labels, s.value) for s in samples if s.labels["namespace"] == self.name]


@dataclass
class Run:
    space: Space
    name: str
    spec: dict
    generation: int = 0
    kind: str = "EvalRun"

    def apply(self, **changes):
        self.spec = self.spec | changes
        body = self.space.create(self.kind, self.name, "evalrun.dev/v1alpha1", spec=self.spec)
        self.generation = body["metadata"]["generation"]
        return self

    def statuses(self):
        """Each status so far that describes the spec as last applied."""
        bodies = (body for body in self.space.history() if body["kind"] == self.kind)
        mine = (body["status"] for body in bodies if body["metadata"]["name"] == self.name)
        return [status for status in mine if status["observedGeneration"] == self.generation]

    def wait(self, holds, what):
        def look():
            statuses = self.statuses()
            found = next(filter(holds, statuses), None)
            # New checkpoints take a fleet that has succeeded back to work.
            last_phases = ("Failed",) if "checkpoints" in self.spec else ("Succeeded", "Failed")
            ended = statuses and statuses[-1]["phase"] in last_phases
            assert found or not ended, f"it ended before {what}: {ready(statuses[-1])}"
            return found

        return eventually(look, what, pause=0.1)

    def wait_for(self, reason):
        return self.wait(lambda status: ready(status)["reason"] == reason, reason)

    def wait_until_ready(self):
        return self.wait_for("Succeeded")

    def wait_until_failed(self):
        return ready(self.wait(lambda status: status["phase"] == "Failed", "Failed"))

    def describe(self):
        return " ".join(self.space.kubectl("describe", "evalrun", self.name).split())

    def wait_for_event(self, kind, reason):
        eventually(lambda: f"{kind} {reason} " in self.describe(), f"the Event {reason}")

    def pods(self, stage):
        return self.space.items("pods", f"--selector=evalrun.dev/run={self.name},evalrun.dev/stage={stage}")

    def summary(self):
        return json.loads(self.space.read(self.wait_for_results()["resultsUri"]))

    def wait_for_results(self):
        return self.wait(lambda status: status["phase"] == "Succeeded", "results")


def ready(status):
    return kstatus.conditions({"status": status})["Ready"]


def scores(status):
    return {(score["evaluator"], score["metric"]): score["value"] for score in status["scores"]}
