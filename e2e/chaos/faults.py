"""Each fault returns whether it could be applied just then."""

import contextlib
import threading

from e2e.chaos.victims import SHARDS
from e2e.support import clusters
from e2e.support.kubectl import CommandFailed, api_may_be_down, apply, command, get, kubectl
from tests.support import endpoint

# Kubernetes doubles its pause after each stopped pod of a Job.
MOST_STOPS = 4
# A kill looks like a crash, and a Job of one pod is meant to fail at the fourth.
MOST_KILLS = 3
TO_A_RUN = ["evict_pod", "kill_pod", "delete_job", "double_pod", "damage_chunk", "replace_dataset"]
TO_THE_ENDPOINT = ["endpoint_429", "endpoint_500", "endpoint_hang", "endpoint_cut", "endpoint_empty"]
TO_ALL = [
    "drain_node",
    "kill_operator",
    "restart_api_server",
    "deafen_watches",
    "s3_down",
    "s3_slow",
    "s3_503",
]
_REPLIES = {
    "429": endpoint.error(429, "slow down"),
    "500": endpoint.error(500),
    "hang": endpoint.HANG,
    "cut": endpoint.Reply(endpoint.chat("0").body, fault="cut"),
    "empty": endpoint.Reply(b""),
}
_S3_SECONDS = {"down": 60, "slow": 15, "503": 15}


class Faults:
    def __init__(self, space, model, s3_relay, chance):
        self.space, self.cluster, self.model, self.s3, self.chance = (
            space,
            space.cluster,
            model,
            s3_relay,
            chance,
        )

    def apply(self, name, victims):
        self.victims, self.victim = victims, self.chance.choice(victims)
        part, _, kind = name.partition("_")
        with contextlib.suppress(CommandFailed):  # its target went meanwhile
            if part == "endpoint":
                return self._endpoint(kind)
            if self._s3(kind) if part == "s3" else getattr(self, name)():
                for each in [self.victim] if name in TO_A_RUN else victims:
                    each.faults.append(name)
                return True
        return False

    def evict_pod(self):
        return self._stop(clusters.evict)

    def kill_pod(self):
        return self.victim.faults.count("kill_pod") < MOST_KILLS and self._stop(self.cluster.kill)

    def delete_job(self):
        if job := self.victim.status.get("job"):
            self.space.kubectl("delete", "job", job, "--wait=false")
            self.victim.stops += SHARDS
        return bool(job)

    def double_pod(self):
        """A pod that its Job does not know of, as when a node is cut off and goes on working."""
        if pod := self._running_pod(self.victim, "infer"):
            index = {k: v for k, v in pod["metadata"]["labels"].items() if "completion-index" in k}
            metadata = {
                "name": f"twin-{self.chance.getrandbits(32):x}",
                "labels": index,
                "annotations": index,
            }
            apply(
                {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]},
                "-n",
                self.space.name,
            )
            self.victim.repeats_by_design = True
        return bool(pod)

    def damage_chunk(self):
        listing = self.space.bucket.list_objects_v2(
            Bucket=self.space.name, Prefix=f"{self.victim.run.name}/responses/"
        )
        if "damage_chunk" in self.victim.faults or not listing["KeyCount"]:
            return False
        key = self.chance.choice(listing["Contents"])["Key"]
        content = bytearray(self.space.bucket.get_object(Bucket=self.space.name, Key=key)["Body"].read())
        content[self.chance.randrange(len(content))] ^= 1
        self.space.put(key, bytes(content))
        self.victim.repeats_by_design = True
        return True

    def replace_dataset(self):
        if is_pinned := "plan" in self.victim.status:
            self.space.put_rows(f"{self.victim.run.name}.jsonl", self.victim.rows[:3])
        return is_pinned

    def drain_node(self):
        if any(each.stops >= MOST_STOPS for each in self.victims):
            return False
        node = get("nodes")["items"][0]["metadata"]["name"]
        for each in self.victims:
            each.stops += SHARDS
        try:
            kubectl("drain", node, "--force", "--delete-emptydir-data", "--ignore-daemonsets", "--timeout=5m")
        finally:
            kubectl("uncordon", node)
        return True

    def kill_operator(self):
        pods = [pod for pod in self.cluster.operator_pods() if pod["status"]["phase"] == "Running"]
        for pod in pods:
            self.cluster.kill(pod)
        return bool(pods)

    def restart_api_server(self):
        api_may_be_down.set()
        command(clusters.MINICLUSTER, "crash")
        return True

    def deafen_watches(self):
        self.cluster.fast_node.relay.deafen_open_connections()
        return True

    def _stop(self, how):
        if pod := self.victim.stops < MOST_STOPS and self._running_pod(self.victim):
            how(pod)
            self.victim.stops += 1
        return bool(pod)

    def _running_pod(self, victim, stage=None):
        pods = victim.run.pods(stage or victim.status.get("stage", "prepare"))
        running = [
            pod
            for pod in pods
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        ]
        return self.chance.choice(running) if running else None

    def _endpoint(self, kind):
        if is_asked := any(
            each.status.get("stage") == "infer" and not each.is_on_torch for each in self.victims
        ):
            self.model.misbehave([_REPLIES[kind]] * 3)
        return is_asked

    def _s3(self, kind):
        if self.s3.fault:
            return False
        self.s3.fault = kind
        timer = threading.Timer(_S3_SECONDS[kind], setattr, (self.s3, "fault", None))
        timer.daemon = True
        timer.start()
        return True
