"""What a stage's pod requests: the run's own figures, else the model's size, else the chart's defaults."""

import math
from collections.abc import Callable
from decimal import Decimal
from pathlib import PurePosixPath

from kubernetes.utils import parse_quantity

from evalrun_api.base import BUCKET_PREFIXES
from evalrun_api.model import Model
from evalrun_api.reports import ModelSize, StageName
from evalrun_api.spec import EvalRunSpec
from evalrun_api.status import PlanStatus
from evalrun_api.workload import Pod, Quantities, Resources
from evalrun_operator.config import Runner

HOME = "/home/evalrun"
CPU, MEMORY, STORAGE = "cpu", "memory", "ephemeral-storage"

_MIB, _GIB = 2**20, 2**30
_ENGINE_BYTES = _GIB
_BYTES_FOR_EACH_GPU = 4 * _GIB
# For the tokenizer, logs and compiled kernels.
_SPARE_DISK_BYTES = _GIB
# The stage's own loop and vLLM's scheduler. Each GPU's worker keeps another core busy.
_ENGINE_CORES = 2


def stated(spec: EvalRunSpec, stage: StageName) -> Resources:
    return (
        spec.infer_resources if stage == "infer" else getattr(spec.stages, stage).resources
    ) or Resources()


def stated_or_default(spec: EvalRunSpec, stage: StageName, runner: Runner) -> Resources:
    own = stated(spec, stage)
    return own if own.requests or own.limits else runner.resources


def model_size(stage: StageName, plan: PlanStatus | None) -> ModelSize | None:
    return {"infer": plan.size, "judge": plan.judge_size}.get(stage) if plan else None


def resources(spec: EvalRunSpec, stage: StageName, plan: PlanStatus | None, runner: Runner) -> Resources:
    """Adds requests only: a limit that the run did not ask for could kill a pod that would have finished."""
    own, base, defaults = stated(spec, stage), stated_or_default(spec, stage, runner), runner.resources
    # Kubernetes takes a limit for the request too.
    requests = {name: defaults.requests[name] for name in (CPU, MEMORY, STORAGE) if name in defaults.requests}
    most = runner.limits.sized_requests or {}
    if spec.queue:  # Kueue never admits a pod that requests what its queue has no quota for
        most = {STORAGE: 0, **most}
    for name, wanted in _wanted(spec, stage, plan).items():
        ceilings = (each[name] for each in (most, base.limits) if name in each)
        amount = min([_amount(_written(name, Decimal(wanted), math.ceil)), *map(_amount, ceilings)])
        if amount > _amount(requests.get(name, base.limits.get(name, 0))):
            requests[name] = _written(name, amount, math.floor)
    added: Quantities = {name: each for name, each in requests.items() if name not in own.limits}
    return Resources(requests=base.requests | added | own.requests, limits=base.limits)


def _written(name: str, amount: Decimal, rounded: Callable[[Decimal], int]) -> str:
    if name != CPU:
        return f"{rounded(amount / _MIB)}Mi"
    return f"{rounded(amount * 1000)}m" if amount % 1 else str(int(amount))


def _amount(quantity: int | str) -> Decimal:
    return Decimal(parse_quantity(quantity))  # type: ignore[no-untyped-call]


def _wanted(spec: EvalRunSpec, stage: StageName, plan: PlanStatus | None) -> dict[str, int]:
    size, model = model_size(stage, plan), spec.judge if stage == "judge" else spec.model
    if size is None or model is None:
        return {}
    gpus = stated(spec, stage).gpus
    wanted = {MEMORY: _ENGINE_BYTES + (gpus * _BYTES_FOR_EACH_GPU or size.weight_bytes + size.kv_cache_bytes)}
    if gpus:
        wanted[CPU] = _ENGINE_CORES + gpus
    if size.download_bytes and downloads_to_the_node(spec.pod, model):
        wanted[STORAGE] = size.download_bytes + _SPARE_DISK_BYTES
    return wanted


def downloads_to_the_node(pod: Pod, model: Model) -> bool:
    return _is_on_the_nodes_disk(_cache_folder(pod, model), pod)


def _cache_folder(pod: Pod, model: Model) -> PurePosixPath:
    variables = {str(entry.get("name")): str(entry.get("value", "")) for entry in pod.env}
    names = (
        ["HF_HOME"]
        if model.name.startswith(BUCKET_PREFIXES)
        else ["HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"]
    )
    default = f"{variables.get('HOME', HOME)}/.cache/huggingface"
    return PurePosixPath(next((variables[name] for name in names if name in variables), default))


def _is_on_the_nodes_disk(folder: PurePosixPath, pod: Pod) -> bool:
    """Only an emptyDir counts as ephemeral storage."""
    kinds = {str(volume.get("name")): volume.get("emptyDir") for volume in pod.volumes}
    mounts = {
        PurePosixPath(str(m.get("mountPath"))): kinds.get(str(m.get("name"))) for m in pod.volume_mounts
    }
    mounts = {PurePosixPath(path): {} for path in (HOME, "/tmp")} | mounts
    empty_dir = next((mounts[path] for path in (folder, *folder.parents) if path in mounts), None)
    return isinstance(empty_dir, dict) and not empty_dir.get("medium")
