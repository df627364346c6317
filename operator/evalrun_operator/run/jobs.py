"""The Job of a stage or of a helper, with the ConfigMap that carries its input to its pods."""

import json

from evalrun_api import reports
from evalrun_api.reports import StageName
from evalrun_api.spec import EvalRunSpec
from evalrun_api.status import EvalRunStatus
from evalrun_operator import objects
from evalrun_operator.config import Runner
from evalrun_operator.objects import CustomResource, Json, StageJob
from evalrun_operator.run import baselines, pods, sidecars, sizing
from evalrun_operator.run.resource import Run

SPARE_RETRIES = 2

# The first rule that matches wins. Preemption uses up no retry, and a permanent error gets none.
_FAILURE_RULES = [
    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    *(
        {
            "action": action,
            "onExitCodes": {"containerName": pods.CONTAINER, "operator": "In", "values": codes},
        }
        for action, codes in (
            ("Ignore", [reports.EXIT_TERMINATED]),
            ("FailJob", [reports.EXIT_INVALID, reports.EXIT_PERMANENT]),
        )
    ),
]
# These reach a Job only through its pod, so editing one stage's settings leaves the others running.
_POD_FIELDS = {"pod", "stages", "resources", "shards", "nodes", "suspend"}
_SCHEDULING_FIELDS = {"queue", "deadline_seconds", "keep_jobs_seconds", "webhooks"}
_MAX_NAME = objects.MAX_LABEL - len("-255")


def stage_job(run: Run, stage: StageName, status: EvalRunStatus, runner: Runner) -> StageJob:
    """A Job cannot be edited, so its name hashes all that it is made from."""
    spec, execution_id = run.spec, str(status.execution_id)
    pod = pods.pod_spec(spec, stage, execution_id, status.plan, runner)
    settings = spec.model_dump(mode="json", exclude=_POD_FIELDS | _SCHEDULING_FIELDS, exclude_defaults=True)
    settings = baselines.resolved(settings, status.baselines)
    queue = _queue_labels(spec, stage)
    resources = sizing.resources(spec, stage, status.plan, runner)
    sources = [pod, queue, spec.pod.labels, spec.pod.annotations, settings, status.attempt]
    # A plan from before models were sized keeps its Jobs' names, and so its running Jobs.
    sized = [resources.model_dump()] if sizing.model_size(stage, status.plan) else []
    nodes = pods.node_count(spec, stage)
    name = job_name(run, stage, sources + sized + [nodes] * (nodes > 1) + _gpus_to_fit(spec, stage))
    pod = pods.completed(pod, resources, name)
    metadata = metadata_of(run, name, stage, execution_id)
    marks = {objects.NODES_LABEL: str(nodes)} if nodes > 1 else {}
    # One Job for all nodes of all shards, so that Kueue admits them together.
    job = _job(spec, metadata, pod, pods.shard_count(spec, stage) * nodes, marks)
    if queue:
        # Kueue resumes the Job when it admits it. Created running, it could use GPUs outside the quota.
        job["metadata"] = metadata | {"labels": metadata["labels"] | queue}
        job["spec"]["suspend"] = True
    return StageJob(name, job, config_map(metadata, _manifest(run, status)))


def helper_job(
    spec: EvalRunSpec, command: str, marker: str, metadata: Json, order: str, seconds: int, runner: Runner
) -> StageJob:
    """A prepare pod that runs another command on `order`. Its reports bear `marker`."""
    pod = pods.pod_spec(spec, "prepare", marker, None, runner)
    pod["containers"][0]["command"][1] = command
    pod = pods.completed(pod, sizing.resources(spec, "prepare", None, runner), metadata["name"])
    job = _job(spec, metadata, pod, 1, {})
    job["spec"]["activeDeadlineSeconds"] = seconds
    return StageJob(metadata["name"], job, config_map(metadata, order))


def _gpus_to_fit(spec: EvalRunSpec, stage: StageName) -> list[object]:
    """prepare checks that a model fits its GPUs, so an edit of their stated size concerns it too."""
    both = (spec.infer_resources, spec.stages.infer), (spec.judge_resources, spec.stages.judge)
    return [
        [resources.gpus * spec.nodes, settings.gpu_memory]
        for resources, settings in both
        if stage == "prepare" and settings.gpu_memory
    ]


def _queue_labels(spec: EvalRunSpec, stage: StageName) -> dict[str, str]:
    if spec.queue is None or not (stage == "infer" or (stage == "judge" and spec.judge_resources.gpus)):
        return {}
    labels = {"queue-name": spec.queue.name, "priority-class": spec.queue.priority_class}
    return {f"kueue.x-k8s.io/{name}": value for name, value in labels.items() if value}


def job_name(run: CustomResource, stage: str, sources: object) -> str:
    suffix = f"-{stage}-{objects.short_hash(sources)}"
    return run.key.name.replace(".", "-")[: _MAX_NAME - len(suffix)] + suffix


def metadata_of(run: Run, name: str, stage: str, execution_id: str) -> Json:
    return {
        "name": name,
        "namespace": run.key.namespace,
        "labels": {
            "app.kubernetes.io/managed-by": "evalrun",
            objects.RUN_LABEL: run.label,
            objects.UID_LABEL: run.uid,
            objects.STAGE_LABEL: stage,
            objects.EXECUTION_LABEL: execution_id,
        },
        "annotations": {objects.NAME_ANNOTATION: run.key.name},
        "ownerReferences": [run.reference | {"controller": True}],
    }


def _job(spec: EvalRunSpec, metadata: Json, pod: Json, count: int, pod_labels: Json) -> Json:
    pod_metadata = {
        "labels": spec.pod.labels | metadata["labels"] | pod_labels,
        "annotations": sidecars.ANNOTATIONS | spec.pod.annotations | metadata["annotations"],
    }
    body = {
        "completionMode": "Indexed",
        "completions": count,
        "parallelism": count,
        # Not backoffLimitPerIndex: it keeps a finalizer on a failed pod until a new one exists, and a
        # namespace that is being deleted admits none, so its deletion would never end.
        "backoffLimit": count + SPARE_RETRIES,
        "podFailurePolicy": {"rules": _FAILURE_RULES},
        "template": {"metadata": pod_metadata, "spec": pod},
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": body}


def _manifest(run: Run, status: EvalRunStatus) -> str:
    manifest = {field: run.body[field] for field in ("apiVersion", "kind")}
    spec = baselines.resolved(run.body["spec"], status.baselines)
    return json.dumps(manifest | {"spec": spec, "metadata": run.key._asdict()}, ensure_ascii=False)


def config_map(metadata: Json, manifest: str) -> Json:
    data = {pods.MANIFEST_FILE: manifest}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, "data": data}
