"""A run's side of an engine that its fleet shares among several. fleet/engines.py is the other side.

While a run has the annotation, it starts no infer or judge Job. The fleet then either writes there the
name of a shared Job, in whose log the run follows its booking, or takes the annotation away.
"""

import json

from evalrun_api.base import GROUP
from evalrun_api.reports import BookingEnded
from evalrun_api.spec import EvalRunSpec
from evalrun_api.status import EvalRunStatus
from evalrun_operator.conditions import State
from evalrun_operator.objects import BOOKINGS_ANNOTATION, CustomResource, Json, short_hash
from evalrun_operator.run.lifetime import WAITING_FOR_ENGINE
from evalrun_operator.run.observed import ObservedPod, first_report
from evalrun_operator.run.resource import Run

ENGINE_ANNOTATION = f"{GROUP}/engine"
UNASSIGNED = "waiting"


def is_possible(spec: EvalRunSpec) -> bool:
    """Not where the spec asks for speed, or where waiting for a turn would use up a deadline."""
    is_single = spec.shards == spec.nodes == 1 and not any(gate.stop_early for gate in spec.gates)
    return bool(spec.model and not spec.model.endpoint and is_single and not spec.deadline_seconds)


def fleet_of(run: Run) -> CustomResource | None:
    owners = (each for each in run.body["metadata"].get("ownerReferences", []) if each["kind"] == "EvalFleet")
    owner = next(owners, None)
    return CustomResource({"metadata": owner | {"namespace": run.key.namespace}}) if owner else None


def assignment(run: Run) -> str | None:
    """None too for a run that has outlived its fleet, which nothing would release."""
    return run.body["metadata"].get("annotations", {}).get(ENGINE_ANNOTATION) if fleet_of(run) else None


def assigned(run: Run, job: str | None) -> Json:
    metadata = run.body["metadata"]
    others = {name: value for name, value in metadata["annotations"].items() if name != ENGINE_ANNOTATION}
    return run.body | {
        "metadata": metadata | {"annotations": others | ({ENGINE_ANNOTATION: job} if job else {})}
    }


def is_held(run: Run, status: EvalRunStatus) -> bool:
    return status.stage in ("infer", "judge") and assignment(run) is not None


def waits(run: Run) -> bool:
    """By its recorded status. It then has no pod of its own."""
    is_current = run.status.observed_generation == run.generation
    return is_current and not run.ended and not run.spec.suspend and is_held(run, run.status)


def ticket(run: Run, status: EvalRunStatus) -> str:
    """An edit or another attempt gives a new one, so that an earlier booking's end does not count."""
    return short_hash([run.uid, run.generation, status.attempt])


def tickets(job: Json) -> dict[str, str]:
    return dict(json.loads(job["metadata"].get("annotations", {}).get(BOOKINGS_ANNOTATION, "{}")))


def is_in(job: Json, run: Run, status: EvalRunStatus) -> bool:
    return status.stage == "infer" and tickets(job).get(run.key.name) == ticket(run, status)


def end(pods: list[ObservedPod]) -> BookingEnded | None:
    return first_report(reversed(pods), BookingEnded)


def has_begun(job: Json, run: Run, pods: list[ObservedPod]) -> bool:
    return next(iter(tickets(job))) == run.key.name or any(pod.reports for pod in pods)


def waiting(status: EvalRunStatus) -> State:
    if status.stage == "judge":
        return State("Scoring", WAITING_FOR_ENGINE, "Waiting for the fleet to start the judge")
    if status.job:
        message = f"Waiting for its turn in the Job {status.job}, whose engine it shares"
        return State("Inferring", WAITING_FOR_ENGINE, message)
    return State("Inferring", WAITING_FOR_ENGINE, "Waiting for the fleet to start an engine")
