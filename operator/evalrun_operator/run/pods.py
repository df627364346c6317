"""The pod of a stage: its image, its credentials and no more rights than it needs."""

from evalrun_api import pod_patch, reports, trackers
from evalrun_api.base import SecretKeyRef
from evalrun_api.model import ENGINE_IMAGES, Model
from evalrun_api.reports import StageName
from evalrun_api.spec import EvalRunSpec
from evalrun_api.status import PlanStatus
from evalrun_api.workload import Resources, Stage
from evalrun_operator.config import Images, Runner
from evalrun_operator.objects import Json
from evalrun_operator.run import sizing

CONTAINER = pod_patch.CONTAINER
MANIFEST_VOLUME = "evalrun-manifest"
MANIFEST_FILE = "evalrun.json"

_MANIFEST_FOLDER = "/etc/evalrun"
# The root is read-only. Tensor parallelism needs more shared memory than a pod's 64 MiB.
_SCRATCH: dict[str, tuple[str, Json]] = {
    "evalrun-home": (sizing.HOME, {}),
    "evalrun-tmp": ("/tmp", {}),
    "evalrun-shm": ("/dev/shm", {"medium": "Memory"}),
}
# torch asks for the user's name, which an arbitrary uid does not have.
_ENVIRONMENT = {"HOME": sizing.HOME, "TMPDIR": "/tmp", "USER": "evalrun"}
_TO_MEET = {
    reports.POD_ADDRESS: "status.podIP",
    reports.JOB_UID: "metadata.labels['batch.kubernetes.io/controller-uid']",
}
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_SECONDS_TO_STORE_RESPONSES = 60


def shard_count(spec: EvalRunSpec, stage: StageName) -> int:
    return spec.shards if stage == "infer" else 1


def node_count(spec: EvalRunSpec, stage: StageName) -> int:
    return spec.nodes if stage == "infer" else 1


def pod_spec(
    spec: EvalRunSpec, stage: StageName, execution_id: str, plan: PlanStatus | None, runner: Runner
) -> Json:
    """What the manifest and the chart state. A Job's name hashes it, so a release adds to `completed`."""
    settings: Stage = getattr(spec.stages, stage)
    pull_secrets = spec.pod.image_pull_secrets or runner.image_pull_secrets
    fields: Json = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        # A Service named vllm would otherwise set VLLM_PORT, which vLLM misreads.
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": _SECONDS_TO_STORE_RESPONSES,
        "securityContext": runner.pod_security_context,
        "serviceAccountName": spec.pod.service_account_name,
        "imagePullSecrets": [secret.model_dump() for secret in pull_secrets],
        "containers": [_container(spec, stage, execution_id, plan, runner)],
        "volumes": [
            *({"name": name, "emptyDir": options} for name, (_, options) in _SCRATCH.items()),
            *spec.pod.volumes,
        ],
    }
    placement = settings.model_dump(exclude={"image", "resources", "gpu_memory", "patch"})
    for patch in (spec.pod.patch, _stated(placement), settings.patch):
        fields = pod_patch.merged(_stated(fields), patch or {})
    if others := fields.get("initContainers"):
        fields["initContainers"] = [container | {"securityContext": _RESTRICTED} for container in others]
    return fields


def _stated(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def completed(pod: Json, resources: Resources, config_map: str) -> Json:
    (container,) = pod["containers"]
    # A container that dies without a word then leaves the end of its log.
    claims = {name: value for name, value in container["resources"].items() if name == "claims"}
    added = {
        "resources": resources.model_dump() | claims,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    manifest = {"name": MANIFEST_VOLUME, "configMap": {"name": config_map}}
    return pod | {"containers": [container | added], "volumes": [*pod["volumes"], manifest]}


def _container(
    spec: EvalRunSpec, stage: StageName, execution_id: str, plan: PlanStatus | None, runner: Runner
) -> Json:
    settings: Stage = getattr(spec.stages, stage)
    manifest = f"{_MANIFEST_FOLDER}/{MANIFEST_FILE}"
    storage = spec.storage.secret_ref
    return {
        "name": CONTAINER,
        "image": settings.image or _image(spec, stage, plan, runner.images),
        "imagePullPolicy": runner.image_pull_policy,
        "command": reports.stage_command(stage, manifest, execution_id, shard_count(spec, stage)),
        "env": _environment(spec, stage),
        "envFrom": [{"secretRef": storage.model_dump()}] if storage else [],
        "resources": sizing.stated_or_default(spec, stage, runner).model_dump(),
        "securityContext": _RESTRICTED,
        "volumeMounts": _mounts(spec.pod.volume_mounts),
    }


def _image(spec: EvalRunSpec, stage: StageName, plan: PlanStatus | None, images: Images) -> str:
    engines = {"infer": plan.engine, "judge": plan.judge_engine} if plan else {}
    name = "slim"
    if engine := engines.get(stage):
        name = ENGINE_IMAGES[engine].gpu if sizing.stated(spec, stage).gpus else ENGINE_IMAGES[engine].cpu
    for evaluator in spec.evaluators:
        name = evaluator.least_image(stage) if name == "slim" else name
    if name == "slim" and stage == "prepare" and any(m and m.base_config for m in (spec.model, spec.judge)):
        name = "cpu"  # converting a trainer's checkpoint takes torch
    is_amd = any(each.startswith("amd.com/") for each in sizing.stated(spec, stage).limits)
    if name == "vllm" and is_amd and images.rocm:
        name = "rocm"
    return str(getattr(images, name))


def _environment(spec: EvalRunSpec, stage: StageName) -> list[Json]:
    secrets: dict[str, SecretKeyRef | None] = {}
    if spec.model and stage in ("prepare", "infer"):
        secrets |= _secrets(spec.model, reports.MODEL_API_KEY, reports.MODEL_HUB_TOKEN)
    if spec.judge and stage in ("prepare", "judge"):
        secrets |= _secrets(spec.judge, reports.JUDGE_API_KEY, reports.JUDGE_HUB_TOKEN)
    ours: list[Json] = [{"name": name, "value": value} for name, value in _ENVIRONMENT.items()]
    ours += [
        {"name": n, "valueFrom": {"secretKeyRef": ref.model_dump()}} for n, ref in secrets.items() if ref
    ]
    if spec.model and spec.model.endpoint and secrets.get(reports.MODEL_API_KEY):
        # Kubernetes expands $(NAME) in a value.
        server = spec.model.endpoint.url.partition("?")[0].replace("$", "$$")
        ours.append({"name": reports.MODEL_API_URL, "value": server})
    if node_count(spec, stage) > 1:
        ours += [{"name": n, "valueFrom": {"fieldRef": {"fieldPath": path}}} for n, path in _TO_MEET.items()]
    if stage == "score":
        ours += _tracker_keys(spec)
    return _overridden(ours, spec.pod.env, "name")


def _tracker_keys(spec: EvalRunSpec) -> list[Json]:
    """Optional, so that a missing Secret costs a warning and not the result."""
    mlflow, wandb = spec.output.mlflow, spec.output.wandb
    keys = {
        trackers.MLFLOW_TOKEN: mlflow.token_secret_ref if mlflow else None,
        trackers.WANDB_API_KEY: wandb.api_key_secret_ref if wandb else None,
    }
    return [
        {"name": name, "valueFrom": {"secretKeyRef": ref.model_dump() | {"optional": True}}}
        for name, ref in keys.items()
        if ref
    ]


def _secrets(model: Model, api_key: str, hub_token: str) -> dict[str, SecretKeyRef | None]:
    key = model.endpoint.api_key_secret_ref if model.endpoint else None
    return {api_key: key, hub_token: model.token_secret_ref}


def _mounts(theirs: list[Json]) -> list[Json]:
    scratch: list[Json] = [{"name": name, "mountPath": path} for name, (path, _) in _SCRATCH.items()]
    manifest = {"name": MANIFEST_VOLUME, "mountPath": _MANIFEST_FOLDER, "readOnly": True}
    return [manifest, *_overridden(scratch, theirs, "mountPath")]


def _overridden(ours: list[Json], theirs: list[Json], key: str) -> list[Json]:
    taken = [item.get(key) for item in theirs]
    return [*(item for item in ours if item[key] not in taken), *theirs]
