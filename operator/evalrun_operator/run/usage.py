"""What a run's pods have spent, by their reports and their timestamps."""

from collections.abc import Iterator
from datetime import datetime

from evalrun_api.reports import Spent
from evalrun_api.workload import Resources
from evalrun_operator.objects import STAGE_LABEL
from evalrun_operator.run.observed import ObservedPod, condition
from evalrun_operator.runtime.counters import Reading, Series


def readings(pod: ObservedPod, execution_id: str | None, now: datetime) -> Iterator[Reading]:
    """Runs that share a pod each see its start, which so counts once, and only their own reports."""
    metadata = pod.body["metadata"]
    created_at = datetime.fromisoformat(metadata["creationTimestamp"])
    gpus = Resources(limits=pod.container.get("resources", {}).get("limits", {})).gpus
    if gpus and (seconds := _seconds_before_its_start(pod, now)) is not None:
        yield Reading(metadata["uid"], created_at, {("gpu_seconds", "starting"): gpus * seconds})
    if spent := pod.last_report(Spent):
        role = "judge" if metadata["labels"].get(STAGE_LABEL) == "judge" else "model"
        totals: dict[Series, float] = {("gpu_seconds", name): held for name, held in spent.gpu_time}
        totals |= {("tokens", role, kind): count for kind, count in spent.tokens}
        yield Reading(f"{metadata['uid']} {execution_id}", created_at, totals)


def _seconds_before_its_start(pod: ObservedPod, now: datetime) -> float | None:
    """The scheduler has set the GPUs aside while the node pulls the image."""
    scheduled = condition(pod.body, "PodScheduled")
    started_at = (pod.state("running") or pod.state("terminated")).get("startedAt")
    if not scheduled or not (started_at or pod.phase == "Pending"):
        return None
    end = datetime.fromisoformat(started_at) if started_at else now
    return max(0.0, (end - datetime.fromisoformat(scheduled["lastTransitionTime"])).total_seconds())
